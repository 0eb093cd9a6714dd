#pragma once

// Stands in for CUDA's header of this name. A copy happens as late as it may, and until then its target is NaN.

#include <cuda_runtime.h>

#include <array>
#include <cstring>
#include <vector>

namespace emulator {

struct PendingCopy {
  void* target;
  const void* source;
  std::size_t bytes;
};

inline std::array<std::vector<PendingCopy>, 1024> pending_copies;  // by thread

}  // namespace emulator

inline void __pipeline_memcpy_async(void* target, const void* source, std::size_t bytes) {
  std::memset(target, 0xFF, bytes);
  emulator::pending_copies[threadIdx.x].push_back({target, source, bytes});
}

inline void __pipeline_commit() {}

/// Only for waits that leave no batch pending.
inline void __pipeline_wait_prior(std::size_t /*batches*/) {
  for (const auto& copy : emulator::pending_copies[threadIdx.x]) std::memcpy(copy.target, copy.source, copy.bytes);
  emulator::pending_copies[threadIdx.x].clear();
}
