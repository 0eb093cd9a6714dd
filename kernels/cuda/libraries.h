#pragma once

#include <cublas_v2.h>
#include <cusolverDn.h>

#include <memory>

#include "kernels/core/operations.h"

namespace gptq::cuda {

/// cudaMalloc, freed with the last copy of the pointer.
std::shared_ptr<std::byte> device_memory(Index bytes);

/// Backend::zero.
void clear(cudaStream_t stream, DeviceView target);

/// The operations that cuBLAS and cuSOLVER do, with the contracts of Backend.
/// Both are column-major: to them each of our matrices is its own transpose.
class Libraries {
 public:
  explicit Libraries(cudaStream_t stream);

  void multiply(const Product& product);
  void accumulate_gram(DeviceView x, DeviceView h, Precision precision);
  void factor_panel(DeviceView tile, DeviceView below);

 private:
  void multiply_piece(const Product& p);

  cudaStream_t stream_;
  std::shared_ptr<std::byte> blas_workspace_;
  std::shared_ptr<std::byte> solver_workspace_;
  std::shared_ptr<std::byte> solver_status_;
  std::shared_ptr<cublasContext> blas_;
  std::shared_ptr<cusolverDnContext> solver_;
};

}  // namespace gptq::cuda
