// cuBLAS and cuSOLVER, column-major as their manuals define them, and NCCL over MPI.

#include <cublas_v2.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cusolverDn.h>
#include <mpi.h>
#include <nccl.h>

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

struct ncclComm {
  int rank;
  int size;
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

/// `count` vectors of `depth` elements, each contiguous.
std::vector<float> vectors_of(const void* matrix, cudaDataType type, long long first, long long vector_step,
                              long long depth_step, long long count, long long depth, bool as_tf32) {
  std::vector<float> values;
  for (long long i = 0; i < count * depth; ++i) {
    const float value = element(matrix, type, first + i / depth * vector_step + i % depth * depth_step);
    values.push_back(as_tf32 ? std::bit_cast<float>((std::bit_cast<std::uint32_t>(value) + 0x1000U) & ~0x1FFFU)
                             : value);
  }
  return values;
}

ncclResult_t enqueue_collective(ncclComm_t ranks, cudaStream_t stream, bool in_place,
                                const std::function<void()>& collective) {
  if (!in_place) return ncclInvalidArgument;
  if (ranks->size > 1) emulator::enqueue(stream, collective);
  return cudaStreamSynchronize(stream) == cudaSuccess ? ncclSuccess
                                                      : ncclInternalError;  // MPI needs one order on all ranks
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the libraries' names
// clang-format off
const char* cublasGetStatusString(cublasStatus_t /*status*/) { return "invalid value"; }
cublasStatus_t cublasCreate(cublasHandle_t* handle) { *handle = new cublasContext; return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasDestroy(cublasHandle_t handle) { delete handle; return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) { handle->stream = stream; return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetWorkspace(cublasHandle_t /*handle*/, void* /*memory*/, size_t /*bytes*/) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetMathMode(cublasHandle_t /*handle*/, cublasMath_t /*mode*/) { return CUBLAS_STATUS_SUCCESS; }
cusolverStatus_t cusolverDnCreate(cusolverDnHandle_t* handle) { *handle = new cusolverDnContext; return CUSOLVER_STATUS_SUCCESS; }
cusolverStatus_t cusolverDnDestroy(cusolverDnHandle_t handle) { delete handle; return CUSOLVER_STATUS_SUCCESS; }
cusolverStatus_t cusolverDnSetStream(cusolverDnHandle_t handle, cudaStream_t stream) { handle->stream = stream; return CUSOLVER_STATUS_SUCCESS; }
const char* ncclGetErrorString(ncclResult_t /*result*/) { return "invalid argument"; }
const char* ncclGetLastError(ncclComm_t /*ranks*/) { return ""; }
ncclResult_t ncclGetUniqueId(ncclUniqueId* id) { std::ranges::fill(id->internal, 'x'); id->internal[5] = 0; return ncclSuccess; }
ncclResult_t ncclCommDestroy(ncclComm_t ranks) { delete ranks; return ncclSuccess; }
// clang-format on

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m,
                                          int n, int k, const void* alpha, const void* a, cudaDataType a_type, int lda,
                                          long long a_stride, const void* b, cudaDataType b_type, int ldb,
                                          long long b_stride, const void* beta, void* c, cudaDataType c_type, int ldc,
                                          long long c_stride, int batch, cublasComputeType_t arithmetic,
                                          cublasGemmAlgo_t /*algorithm*/) {
  const bool plain_a = op_a == CUBLAS_OP_N;
  const bool plain_b = op_b == CUBLAS_OP_N;
  const bool as_tf32 = arithmetic == CUBLAS_COMPUTE_32F_FAST_TF32;
  if (lda < (plain_a ? m : k) || ldb < (plain_b ? k : n) || ldc < m) return CUBLAS_STATUS_INVALID_VALUE;
  if (a_type != b_type || (c_type != a_type && c_type != CUDA_R_32F) || (as_tf32 && a_type != CUDA_R_32F))
    return CUBLAS_STATUS_NOT_SUPPORTED;
  emulator::enqueue(
      handle->stream, [=, scale = *static_cast<const float*>(alpha), kept = *static_cast<const float*>(beta)] {
        for (long long item = 0; item < batch; ++item) {
          const auto rows = vectors_of(a, a_type, item * a_stride, plain_a ? 1 : lda, plain_a ? lda : 1, m, k, as_tf32);
          const auto cols = vectors_of(b, b_type, item * b_stride, plain_b ? ldb : 1, plain_b ? 1 : ldb, n, k, as_tf32);
          for (long long entry = 0; entry < static_cast<long long>(m) * n; ++entry) {
            float sum = 0;
            for (long long step = 0; step < k; ++step) sum += rows[entry % m * k + step] * cols[entry / m * k + step];
            const long long at = item * c_stride + entry % m + entry / m * ldc;
            set_element(c, c_type, at, scale * sum + (kept == 0 ? 0 : kept * element(c, c_type, at)));
          }
        }
      });
  return CUBLAS_STATUS_SUCCESS;
}

// Solves Uᵀ · X = alpha · B.
cublasStatus_t cublasStrsm(cublasHandle_t handle, cublasSideMode_t side, cublasFillMode_t fill,
                           cublasOperation_t operation, cublasDiagType_t diagonal, int m, int n, const float* alpha,
                           const float* u, int ldu, float* b, int ldb) {
  if (side != CUBLAS_SIDE_LEFT || fill != CUBLAS_FILL_MODE_UPPER || operation != CUBLAS_OP_T ||
      diagonal != CUBLAS_DIAG_NON_UNIT) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  emulator::enqueue(handle->stream, [=, scale = *alpha] {
    for (long long col = 0; col < n; ++col) {
      for (long long i = 0; i < m; ++i) {
        float rest = scale * b[i + col * ldb];
        for (long long k = 0; k < i; ++k) rest -= u[k + i * ldu] * b[k + col * ldb];
        b[i + col * ldb] = rest / u[i + i * ldu];
      }
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnSpotrf_bufferSize(cusolverDnHandle_t /*handle*/, cublasFillMode_t /*fill*/, int n,
                                             float* /*a*/, int /*lda*/, int* floats) {
  *floats = n;
  return CUSOLVER_STATUS_SUCCESS;
}

// A = Uᵀ · U
cusolverStatus_t cusolverDnSpotrf(cusolverDnHandle_t handle, cublasFillMode_t fill, int n, float* a, int lda,
                                  float* /*workspace*/, int /*floats*/, int* status) {
  if (fill != CUBLAS_FILL_MODE_UPPER || lda < n) return CUSOLVER_STATUS_INVALID_VALUE;
  emulator::enqueue(handle->stream, [=] {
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
  return CUSOLVER_STATUS_SUCCESS;
}

ncclResult_t ncclCommInitRank(ncclComm_t* ranks, int size, ncclUniqueId id, int rank) {
  *ranks = new ncclComm{rank, size};
  return id.internal[NCCL_UNIQUE_ID_BYTES - 1] == 'x' ? ncclSuccess : ncclInvalidArgument;
}

ncclResult_t ncclBroadcast(const void* source, void* target, size_t count, ncclDataType_t type, int root,
                           ncclComm_t ranks, cudaStream_t stream) {
  return enqueue_collective(ranks, stream, source == target && type == ncclUint8,
                            [=] { MPI_Bcast(target, static_cast<int>(count), MPI_BYTE, root, MPI_COMM_WORLD); });
}

ncclResult_t ncclAllReduce(const void* source, void* target, size_t count, ncclDataType_t type, ncclRedOp_t operation,
                           ncclComm_t ranks, cudaStream_t stream) {
  return enqueue_collective(ranks, stream, source == target && type == ncclFloat32 && operation == ncclSum, [=] {
    MPI_Allreduce(MPI_IN_PLACE, target, static_cast<int>(count), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  });
}

ncclResult_t ncclAllGather(const void* source, void* target, size_t count, ncclDataType_t type, ncclComm_t ranks,
                           cudaStream_t stream) {
  return enqueue_collective(
      ranks, stream, source == static_cast<char*>(target) + ranks->rank * count && type == ncclUint8,
      [=] { MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, target, static_cast<int>(count), MPI_BYTE, MPI_COMM_WORLD); });
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
