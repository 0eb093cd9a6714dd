#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>
#include <string>

namespace gptq::cuda {

inline void check(cudaError_t status, const char* doing) {
  if (status != cudaSuccess)
    throw std::runtime_error(std::string("CUDA failed to ") + doing + ": " + cudaGetErrorString(status));
}

}  // namespace gptq::cuda
