#pragma once

#include <cuda_runtime_api.h>

namespace gptq::cuda {

/// Throws an Error, such as "CUDA failed to `doing`: out of memory", unless the call succeeded.
void check(cudaError_t status, const char* doing);

}  // namespace gptq::cuda
