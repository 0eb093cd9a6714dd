#include "kernels/cuda/check.h"

#include "kernels/core/error.h"

namespace gptq::cuda {

void check(cudaError_t status, const char* doing) {
  if (status != cudaSuccess) throw Error("CUDA failed to {}: {}", doing, cudaGetErrorString(status));
}

}  // namespace gptq::cuda
