#pragma once

#include <string>
#include <vector>

#include "kernels/core/activity.h"
#include "kernels/core/backend.h"

namespace gptq {

/// What CUDA calls a device: a whole card, or one MIG instance of a card. Both names are equal on all ranks of a host.
struct Gpu {
  std::string uuid;    ///< Ranks with the same one share memory.
  std::string bus_id;  ///< The card's address, which its MIG instances share.
};

/// The GPUs that this process may use, by CUDA's numbering. Throws where there is one that cannot be used.
std::vector<Gpu> visible_gpus();

std::unique_ptr<Backend> open_gpu(int number);

/// The entry point of the CUDA module.
extern "C" Backend* gptq_make_cuda_backend(int number, Activity& activity);

}  // namespace gptq
