#include "kernels/cuda/libraries.h"

#include "kernels/cuda/check.h"
#include "kernels/cuda/kernels.h"
#include "kernels/error.h"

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

/// One side of a matrix always fits an int; only element counts do not.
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

// cᵀ = op(b)ᵀ · op(a)ᵀ
void Libraries::multiply(const Product& p) {
  if (p.c.empty()) return;
  if (p.depth() == 0) {
    for (Index item = 0; item < p.batch && p.update == Update::assign; ++item) {
      cuda::check(cudaMemset2DAsync(p.c.at(item * p.c_step), p.c.stride_bytes(), 0, p.c.row_bytes(), p.c.rows, stream_),
                  "clear memory");
    }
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

// Tensor cores have no SYRK, so the triangle is cut into strips. Each wastes half of its square on the diagonal, but
// must be tall enough to fill the GPU.
void Libraries::accumulate_gram(DeviceView x, DeviceView h, Precision precision) {
  for (const Range rows : pieces_of({0, h.rows}, h.rows > 16384 ? 2048 : 1024)) {
    const Range cols{rows.begin, h.cols};
    multiply({.a = x.col_block(rows),
              .b = x.col_block(cols),
              .c = h.block(rows, cols),
              .transpose_a = true,
              .update = Update::add,
              .precision = precision});
  }
}

// Our lower L is their upper U = Lᵀ, and (below · L⁻ᵀ)ᵀ = U⁻ᵀ · belowᵀ.
void Libraries::factor_panel(DeviceView tile, DeviceView below) {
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
