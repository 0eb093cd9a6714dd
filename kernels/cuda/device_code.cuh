#pragma once

// What all the kernels share: element access, the lane arithmetic, sums and launching.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cmath>
#include <initializer_list>

#include "kernels/core/operations.h"
#include "kernels/cuda/check.h"

namespace gptq::cuda {

using Lanes = float;
#define GPTQ_LANE_FUNCTION __device__ inline

// The capitalized names are Highway's, which the shared arithmetic uses.
// clang-format off
GPTQ_LANE_FUNCTION float splat(float value) { return value; }
GPTQ_LANE_FUNCTION float Abs(float x) { return fabsf(x); }
GPTQ_LANE_FUNCTION float Min(float a, float b) { return fminf(a, b); }
GPTQ_LANE_FUNCTION float Max(float a, float b) { return fmaxf(a, b); }
GPTQ_LANE_FUNCTION float Round(float x) { return rintf(x); }
GPTQ_LANE_FUNCTION float MulAdd(float a, float b, float c) { return fmaf(a, b, c); }
GPTQ_LANE_FUNCTION float IfThenElse(bool condition, float yes, float no) { return condition ? yes : no; }
GPTQ_LANE_FUNCTION float exponential(float x) { return expf(x); }
GPTQ_LANE_FUNCTION float nearest_half(float x) { return __half2float(__float2half_rn(x)); }
GPTQ_LANE_FUNCTION float top_bits(float x) { return static_cast<float>(__float_as_int(x) >> 20); }
GPTQ_LANE_FUNCTION float from_top_bits(float bits) { return __int_as_float(static_cast<int>(bits) << 20); }
// clang-format on

#include "kernels/grids/lane_math.inl"

/// Neighbouring elements of a row, which one thread fetches in accesses of up to 16 bytes.
template <class Element, int Count>
struct alignas(sizeof(Element) * Count < 16 ? sizeof(Element) * Count : 16) Bundle {
  Element elements[Count];
};

/// Where a bundle lies in its row.
template <int Count>
struct Columns {
  Index first;

  __device__ Columns operator+(Index distance) const { return {first + distance}; }
};

inline constexpr int kBundle = 8;

/// Whether the rows of all these matrices are made of whole, aligned bundles of kBundle.
inline bool are_bundled(std::initializer_list<DeviceView> matrices) {
  for (const DeviceView matrix : matrices) {  // NOLINT(readability-use-anyofallof): <algorithm> slows nvcc
    const bool is_aligned = reinterpret_cast<std::uintptr_t>(matrix.data) % 16 == 0 && matrix.stride % kBundle == 0;
    if (!matrix.empty() && (!is_aligned || matrix.cols % kBundle != 0)) return false;
  }
  return true;
}

/// `function` of the first elements of all the bundles, of the second ones, and so on.
template <class Function, int Count, class... Elements>
__device__ auto each(Function function, const Bundle<Elements, Count>&... bundles) {
  Bundle<decltype(function(bundles.elements[0]...)), Count> result;
#pragma unroll
  for (int i = 0; i < Count; ++i) result.elements[i] = function(bundles.elements[i]...);
  return result;
}

template <class Element, int Count>
__device__ Bundle<Element, Count>& bundle_at(const DeviceView& matrix, Index row, Columns<Count> cols) {
  return *reinterpret_cast<Bundle<Element, Count>*>(reinterpret_cast<Element*>(matrix.data) + row * matrix.stride +
                                                    cols.first);
}

// All threads take the same branch, so the type costs next to nothing in kernels that wait for memory anyway.
template <int Count>
__device__ Bundle<float, Count> load(const DeviceView& matrix, Index row, Columns<Count> cols) {
  if (matrix.type == DType::f32) return bundle_at<float>(matrix, row, cols);
  // As bits, since the compiler fetches the 16-bit float types one by one.
  const Bundle<std::uint16_t, Count> stored = bundle_at<std::uint16_t>(matrix, row, cols);
  if (matrix.type == DType::bf16)
    return each([](std::uint16_t bits) { return __bfloat162float(__nv_bfloat16_raw{bits}); }, stored);
  return each([](std::uint16_t bits) { return __half2float(__half_raw{bits}); }, stored);
}

template <int Count>
__device__ void store(const Bundle<float, Count>& values, const DeviceView& matrix, Index row, Columns<Count> cols) {
  if (matrix.type == DType::f32) {
    bundle_at<float>(matrix, row, cols) = values;
  } else if (matrix.type == DType::bf16) {
    bundle_at<std::uint16_t>(matrix, row, cols) =
        each([](float value) { return __nv_bfloat16_raw(__float2bfloat16_rn(value)).x; }, values);
  } else {
    bundle_at<std::uint16_t>(matrix, row, cols) =
        each([](float value) { return __half_raw(__float2half_rn(value)).x; }, values);
  }
}

__device__ inline float load(const DeviceView& matrix, Index row, Index col) {
  return load(matrix, row, Columns<1>{col}).elements[0];
}

__device__ inline void store(float value, const DeviceView& matrix, Index row, Index col) {
  store({{value}}, matrix, row, Columns<1>{col});
}

inline constexpr int kWarp = 32;
inline constexpr int kBlock = 256;

inline constexpr unsigned kAllLanes = 0xFFFFFFFFU;

/// Combines a value over the `Threads` threads that share a row, a warp or a whole block, and gives it to them all.
template <int Threads, class Combine>
__device__ float reduce(float value, Combine combine) {
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  if constexpr (Threads > kWarp) {
    __shared__ float by_warp[Threads / kWarp];
    __syncthreads();  // the last reduction may still be reading
    if (threadIdx.x % kWarp == 0) by_warp[threadIdx.x / kWarp] = value;
    __syncthreads();
    value = by_warp[0];
    for (int warp = 1; warp < Threads / kWarp; ++warp) value = combine(value, by_warp[warp]);
  }
  return value;
}

template <int Threads, class Term>
__device__ float row_sum(Index count, Term term) {
  float sum = 0;
#pragma unroll 4
  for (Index i = threadIdx.x % Threads; i < count; i += Threads) sum += term(i);
  return reduce<Threads>(sum, [](float a, float b) { return a + b; });
}

template <class... Parameters, class... Arguments>
void launch(cudaStream_t stream, void (*kernel)(Parameters...), Index blocks, int threads, Arguments... arguments) {
  constexpr Index kLargestGrid = 0x7FFFFFFF;
  if (blocks == 0) return;
  if (blocks > kLargestGrid) check(cudaErrorInvalidConfiguration, "launch a kernel");
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = dim3(threads);
  config.stream = stream;
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launch a kernel");
}

/// Each block takes kBlock * Each consecutive columns of one row.
template <int Each, class Function>
__global__ void element_kernel(unsigned blocks_per_row, Index cols, Function function) {
  const Index row = blockIdx.x / blocks_per_row;
  const Index first = Index{blockIdx.x % blocks_per_row} * kBlock * Each + threadIdx.x;
#pragma unroll
  for (Index i = 0; i < Each; ++i) {
    if (first + i * kBlock < cols) function(row, first + i * kBlock);
  }
}

/// Calls the device function `function(row, col)` for every element, with neighbouring threads on neighbouring columns.
template <int Each = 4, class Function>
void for_each_element(cudaStream_t stream, Index rows, Index cols, Function function) {
  const Index blocks_per_row = ceil_div(cols, Index{kBlock} * Each);
  launch(stream, element_kernel<Each, Function>, rows * blocks_per_row, kBlock, static_cast<unsigned>(blocks_per_row),
         cols, function);
}

template <int Count, class Function>
__global__ void bundle_kernel(Index rows, Index bundles_per_row, Function function) {
  const Index bundle = Index{blockIdx.x} * kBlock + threadIdx.x;
  const Index row = bundle / bundles_per_row;
  if (row < rows) function(row, Columns<Count>{(bundle - row * bundles_per_row) * Count});
}

/// Calls the device function `function(row, Columns)` all over `shape`: for bundles where it and the other `operands`
/// allow, and otherwise for single elements.
template <class Function>
void for_each_bundle(cudaStream_t stream, DeviceView shape, std::initializer_list<DeviceView> operands,
                     Function function) {
  const bool bundled = are_bundled({shape}) && are_bundled(operands);
  const Index per_row = shape.cols / (bundled ? kBundle : 1);
  launch(stream, bundled ? bundle_kernel<kBundle, Function> : bundle_kernel<1, Function>,
         ceil_div(shape.rows * per_row, kBlock), kBlock, shape.rows, per_row, function);
}

}  // namespace gptq::cuda
