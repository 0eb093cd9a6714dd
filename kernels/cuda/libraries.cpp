#include "kernels/cuda/libraries.h"

#include "kernels/core/error.h"
#include "kernels/core/integers.h"
#include "kernels/cuda/check.h"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/limits.h"

namespace gptq::cuda {
namespace {

// With workspaces of their own, the libraries allocate nothing while we run. 32 MiB is NVIDIA's advice for Hopper.
constexpr Index kBlasWorkspace = 32 * kMiB;
constexpr Index kSolverWorkspace = 16 * kMiB;

void check(cublasStatus_t status, const char* doing) {
  if (status != CUBLAS_STATUS_SUCCESS) throw Error("cuBLAS failed to {}: {}", doing, cublasGetStatusString(status));
}

void check(cusolverStatus_t status, const char* doing) {
  if (status != CUSOLVER_STATUS_SUCCESS)
    throw Error("cuSOLVER failed to {}: status {}", doing, static_cast<int>(status));
}

cudaDataType type_of(DeviceView view) {
  return view.type == DType::f32 ? CUDA_R_32F : view.type == DType::f16 ? CUDA_R_16F : CUDA_R_16BF;
}

cublasOperation_t operation(bool transposed) {
  return transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

/// A length as cuBLAS takes it. Only for sizes that limits.h has checked.
int side(Index length) {
  return static_cast<int>(length);
}

}  // namespace

std::shared_ptr<std::byte> device_memory(Index bytes) {
  void* block = nullptr;
  cuda::check(cudaMalloc(&block, bytes), fmt::format("allocate {} MiB", ceil_div(bytes, kMiB)).c_str());
  return {static_cast<std::byte*>(block), cudaFree};
}

Libraries::Libraries(cudaStream_t stream)
    : stream_(stream),
      blas_workspace_(device_memory(kBlasWorkspace)),
      solver_workspace_(device_memory(kSolverWorkspace)),
      solver_status_(device_memory(sizeof(int))) {
  cublasHandle_t blas = nullptr;
  check(cublasCreate(&blas), "start");
  blas_.reset(blas, cublasDestroy);
  check(cublasSetStream(blas, stream), "take a stream");  // first, as it resets the workspace
  check(cublasSetWorkspace(blas, blas_workspace_.get(), kBlasWorkspace), "take a workspace");
  check(cublasSetMathMode(blas, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION), "keep its sums in fp32");

  cusolverDnHandle_t solver = nullptr;
  check(cusolverDnCreate(&solver), "start");
  solver_.reset(solver, cusolverDnDestroy);
  check(cusolverDnSetStream(solver, stream), "take a stream");
}

void clear(cudaStream_t stream, DeviceView target) {
  if (target.empty()) return;
  check_pitch(target.rows, target.row_bytes(), target.stride_bytes());
  cuda::check(target.contiguous()
                  ? cudaMemsetAsync(target.data, 0, target.bytes(), stream)
                  : cudaMemset2DAsync(target.data, target.stride_bytes(), 0, target.row_bytes(), target.rows, stream),
              "clear memory");
}

void Libraries::multiply(const Product& product) {
  if (!product.c.empty()) for_each_piece(product, [this](const Product& piece) { multiply_piece(piece); });
}

// cᵀ = op(b)ᵀ · op(a)ᵀ
void Libraries::multiply_piece(const Product& p) {
  check_limits(p);
  if (p.depth() == 0) {
    for (Index item = 0; item < p.batch && p.update == Update::assign; ++item)
      clear(stream_, p.c.row_block({item * p.c_step, item * p.c_step + p.c.rows}));
    return;
  }
  const float alpha = p.update == Update::subtract ? -1 : 1;
  const float beta = p.update == Update::assign ? 0 : 1;
  const auto arithmetic =
      p.a.type == DType::f32 && p.precision != Precision::exact ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  check(cublasGemmStridedBatchedEx(blas_.get(), operation(p.transpose_b), operation(p.transpose_a), side(p.c.cols),
                                   side(p.c.rows), side(p.depth()), &alpha,                                 //
                                   p.b.data, type_of(p.b), side(p.b.stride), p.b_step * p.b.stride,         //
                                   p.a.data, type_of(p.a), side(p.a.stride), p.a_step * p.a.stride, &beta,  //
                                   p.c.data, type_of(p.c), side(p.c.stride), p.c_step * p.c.stride,         //
                                   side(p.batch), arithmetic, CUBLAS_GEMM_DEFAULT),
        "multiply matrices");
}

void Libraries::accumulate_gram(DeviceView x, DeviceView h, Precision precision) {
  for (const Product& strip : gram_strips(x, h, precision)) multiply(strip);
}

// Our lower L is their upper U = Lᵀ, and (below · L⁻ᵀ)ᵀ = U⁻ᵀ · belowᵀ.
void Libraries::factor_panel(DeviceView tile, DeviceView below) {
  check_panel_limits(tile, below);
  int floats = 0;
  check(cusolverDnSpotrf_bufferSize(solver_.get(), CUBLAS_FILL_MODE_UPPER, side(tile.rows), tile.at<float>(0),
                                    side(tile.stride), &floats),
        "size its workspace");
  if (floats * size_of(DType::f32) > kSolverWorkspace) throw Error("cuSOLVER wants a workspace of {} floats", floats);
  auto* status = reinterpret_cast<int*>(solver_status_.get());
  check(cusolverDnSpotrf(solver_.get(), CUBLAS_FILL_MODE_UPPER, side(tile.rows), tile.at<float>(0), side(tile.stride),
                         reinterpret_cast<float*>(solver_workspace_.get()), floats, status),
        "factor a tile");
  finish_tile(stream_, status, tile);
  if (below.empty()) return;
  const float one = 1;
  check(cublasStrsm(blas_.get(), CUBLAS_SIDE_LEFT, CUBLAS_FILL_MODE_UPPER, CUBLAS_OP_T, CUBLAS_DIAG_NON_UNIT,
                    side(below.cols), side(below.rows), &one, tile.at<float>(0), side(tile.stride), below.at<float>(0),
                    side(below.stride)),
        "solve a panel");
}

}  // namespace gptq::cuda
