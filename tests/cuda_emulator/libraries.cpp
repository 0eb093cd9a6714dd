// cuBLAS and cuSOLVER, column-major as their manuals define them.

#include <cublas_v2.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cusolverDn.h>
#include <oneapi/dnnl/dnnl.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

#include "tests/cuda_emulator/emulator.h"

struct cublasContext {
  cudaStream_t stream = nullptr;
};

struct cusolverDnContext {
  cudaStream_t stream = nullptr;
};

namespace {

float element(const void* matrix, cudaDataType type, long long index) {
  if (type == CUDA_R_32F) return static_cast<const float*>(matrix)[index];
  if (type == CUDA_R_16F) return __half2float(static_cast<const __half*>(matrix)[index]);
  return __bfloat162float(static_cast<const __nv_bfloat16*>(matrix)[index]);
}

void set_element(void* matrix, cudaDataType type, long long index, float value) {
  if (type == CUDA_R_32F) static_cast<float*>(matrix)[index] = value;
  if (type == CUDA_R_16F) static_cast<__half*>(matrix)[index] = __float2half_rn(value);
  if (type == CUDA_R_16BF) static_cast<__nv_bfloat16*>(matrix)[index] = __float2bfloat16_rn(value);
}

/// A column-major matrix with no gaps.
std::vector<float> compact(const void* matrix, cudaDataType type, long long first, long long rows, long long cols,
                           long long stride, bool as_tf32) {
  std::vector<float> values(rows * cols);
  for (long long col = 0; col < cols; ++col) {
    for (long long row = 0; row < rows; ++row) {
      const float value = element(matrix, type, first + col * stride + row);
      values[col * rows + row] =
          as_tf32 ? std::bit_cast<float>((std::bit_cast<std::uint32_t>(value) + 0x1000U) & ~0x1FFFU) : value;
    }
  }
  return values;
}

bool is_operand(const void* matrix, cudaDataType type, long long rows, long long cols, long long stride,
                long long last_item = 0) {
  return stride >= std::max(rows, 1LL) &&
         emulator::is_on_device(matrix, (last_item + (cols - 1) * stride + rows) * (type == CUDA_R_32F ? 4 : 2));
}

template <class Status>
Status launch(const char* identity, cudaStream_t stream, Status failure, std::function<void()> work) {
  return emulator::launch(stream, identity, std::move(work)) == cudaSuccess ? Status{} : failure;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the libraries' names
// clang-format off
const char* cublasGetStatusString(cublasStatus_t status) { return status == CUBLAS_STATUS_EXECUTION_FAILED ? "execution failed" : "not supported"; }
cublasStatus_t cublasCreate(cublasHandle_t* handle) { *handle = new cublasContext; return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasDestroy(cublasHandle_t handle) { delete handle; return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) { handle->stream = stream; return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetWorkspace(cublasHandle_t /*handle*/, void* /*memory*/, size_t /*bytes*/) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetMathMode(cublasHandle_t /*handle*/, cublasMath_t /*mode*/) { return CUBLAS_STATUS_SUCCESS; }
cusolverStatus_t cusolverDnCreate(cusolverDnHandle_t* handle) { *handle = new cusolverDnContext; return CUSOLVER_STATUS_SUCCESS; }
cusolverStatus_t cusolverDnDestroy(cusolverDnHandle_t handle) { delete handle; return CUSOLVER_STATUS_SUCCESS; }
cusolverStatus_t cusolverDnSetStream(cusolverDnHandle_t handle, cudaStream_t stream) { handle->stream = stream; return CUSOLVER_STATUS_SUCCESS; }
// clang-format on

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m,
                                          int n, int k, const void* alpha, const void* a, cudaDataType a_type, int lda,
                                          long long a_stride, const void* b, cudaDataType b_type, int ldb,
                                          long long b_stride, const void* beta, void* c, cudaDataType c_type, int ldc,
                                          long long c_stride, int batch, cublasComputeType_t arithmetic,
                                          cublasGemmAlgo_t /*algorithm*/) {
  const bool plain_a = op_a == CUBLAS_OP_N;
  const bool plain_b = op_b == CUBLAS_OP_N;
  const bool has_ampere_types = emulator::capability() >= 80;
  const bool asks_for_tf32 = arithmetic == CUBLAS_COMPUTE_32F_FAST_TF32;
  const bool as_tf32 = asks_for_tf32 && has_ampere_types;
  const int a_rows = plain_a ? m : k;
  const int a_cols = plain_a ? k : m;
  const int b_rows = plain_b ? k : n;
  const int b_cols = plain_b ? n : k;
  if (!is_operand(a, a_type, a_rows, a_cols, lda, (batch - 1) * a_stride) ||
      !is_operand(b, b_type, b_rows, b_cols, ldb, (batch - 1) * b_stride) ||
      !is_operand(c, c_type, m, n, ldc, (batch - 1) * c_stride)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  if (a_type != b_type || (c_type != a_type && c_type != CUDA_R_32F) || (asks_for_tf32 && a_type != CUDA_R_32F) ||
      (a_type == CUDA_R_16BF && !has_ampere_types)) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  const float scale = *static_cast<const float*>(alpha);
  const float kept = *static_cast<const float*>(beta);
  return launch("gemm", handle->stream, CUBLAS_STATUS_EXECUTION_FAILED, [=] {
    std::vector<float> sums(static_cast<std::size_t>(m) * n);
    for (long long item = 0; item < batch; ++item) {
      const auto left = compact(a, a_type, item * a_stride, a_rows, a_cols, lda, as_tf32);
      const auto right = compact(b, b_type, item * b_stride, b_rows, b_cols, ldb, as_tf32);
      // oneDNN is row-major, so it is asked for the transpose.
      dnnl_sgemm(plain_b ? 'N' : 'T', plain_a ? 'N' : 'T', n, m, k, scale, right.data(), b_rows, left.data(), a_rows, 0,
                 sums.data(), m);
      for (long long col = 0; col < n; ++col) {
        for (long long row = 0; row < m; ++row) {
          const long long at = item * c_stride + row + col * ldc;
          set_element(c, c_type, at, sums[col * m + row] + (kept == 0 ? 0 : kept * element(c, c_type, at)));
        }
      }
    }
  });
}

// Solves Uᵀ · X = alpha · B.
cublasStatus_t cublasStrsm(cublasHandle_t handle, cublasSideMode_t side, cublasFillMode_t fill,
                           cublasOperation_t operation, cublasDiagType_t diagonal, int m, int n, const float* alpha,
                           const float* u, int ldu, float* b, int ldb) {
  if (side != CUBLAS_SIDE_LEFT || fill != CUBLAS_FILL_MODE_UPPER || operation != CUBLAS_OP_T ||
      diagonal != CUBLAS_DIAG_NON_UNIT) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  if (!is_operand(u, CUDA_R_32F, m, m, ldu) || !is_operand(b, CUDA_R_32F, m, n, ldb))
    return CUBLAS_STATUS_INVALID_VALUE;
  return launch("trsm", handle->stream, CUBLAS_STATUS_EXECUTION_FAILED, [=, scale = *alpha] {
    for (long long col = 0; col < n; ++col) {
      for (long long i = 0; i < m; ++i) {
        float rest = scale * b[i + col * ldb];
        for (long long k = 0; k < i; ++k) rest -= u[k + i * ldu] * b[k + col * ldb];
        b[i + col * ldb] = rest / u[i + i * ldu];
      }
    }
  });
}

cusolverStatus_t cusolverDnSpotrf_bufferSize(cusolverDnHandle_t /*handle*/, cublasFillMode_t /*fill*/, int n,
                                             float* /*a*/, int /*lda*/, int* floats) {
  *floats = n;
  return CUSOLVER_STATUS_SUCCESS;
}

// A = Uᵀ · U
cusolverStatus_t cusolverDnSpotrf(cusolverDnHandle_t handle, cublasFillMode_t fill, int n, float* a, int lda,
                                  float* /*workspace*/, int /*floats*/, int* status) {
  if (fill != CUBLAS_FILL_MODE_UPPER || !is_operand(a, CUDA_R_32F, n, n, lda) ||
      !emulator::is_on_device(status, sizeof(int)))
    return CUSOLVER_STATUS_INVALID_VALUE;
  return launch("potrf", handle->stream, CUSOLVER_STATUS_EXECUTION_FAILED, [=] {
    *status = 0;
    for (long long col = 0; col < n && *status == 0; ++col) {
      for (long long i = 0; i <= col; ++i) {
        float rest = a[i + col * lda];
        for (long long k = 0; k < i; ++k) rest -= a[k + i * lda] * a[k + col * lda];
        if (i < col || rest > 0)
          a[i + col * lda] = i < col ? rest / a[i + i * lda] : std::sqrt(rest);
        else
          *status = static_cast<int>(col) + 1;
      }
    }
  });
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
