// Products of a few tokens with weights as they are stored. Blocks that run together take the same weights for
// different tokens, so memory is read once.

#include "kernels/cuda/device_code.cuh"
#include "kernels/cuda/kernels.h"

namespace gptq::cuda {
namespace {

/// So many codes fill whole words at any width.
constexpr int kRun = 32;
/// Large blocks, because a matrix has only a few hundred strips to keep all the memory channels busy.
constexpr int kStripThreads = 512;
static_assert(kStrip == kWarp, "a lane follows one output of a strip");

__device__ void deliver(const ThinProduct& product, Index row, Index output, float sum) {
  auto* y = product.y.at<float>(row, output);
  *y = product.update == Update::add ? *y + sum : sum;
}

/// A block takes a strip, and its warps take runs of inputs in turn. A run's words are all fetched before they are
/// used.
template <int Bits>
__global__ void __launch_bounds__(kStripThreads) packed_kernel(ThinProduct product) {
  __shared__ float partial[kStripThreads / kWarp][kWarp];
  const Grid grid = product.grid;
  const auto inputs = static_cast<int>(product.x.cols);
  const auto length = static_cast<int>(grid.group_length(inputs));
  const auto word_rows = static_cast<int>(grid.words(inputs));
  const Index row = blockIdx.x % product.x.rows;
  const Index strip = blockIdx.x / product.x.rows;
  const auto warp = static_cast<int>(threadIdx.x / kWarp);
  const auto lane = static_cast<int>(threadIdx.x % kWarp);
  const auto* x = product.x.at<float>(row);
  const auto* column = product.strips.words.at<std::uint32_t>(strip * word_rows, lane);
  const auto levels_at = [&, first = strip * (inputs / length)](int input) -> Levels {
    const Index group = first + (grid.is_desc_act() ? product.strips.group_of(input, length) : input / length);
    return {load(product.strips.scales, group, lane),
            grid.has_zero_points() ? -load(product.strips.zeros, group, lane) : static_cast<float>(-grid.middle())};
  };
  const bool run_shares_levels = !grid.is_desc_act() && !grid.is_float() && length % kRun == 0;

  float sum = 0;
  for (int first = warp * kRun; first < inputs; first += kStripThreads / kWarp * kRun) {
    std::uint32_t words[Bits + 1] = {};
#pragma unroll
    for (int i = 0; i < Bits; ++i) {
      if (first / kRun * Bits + i < word_rows) words[i] = column[(first / kRun * Bits + i) * kStrip];
    }
    // Setting a float's other bits converts a code more quickly than the instruction for that does.
    const auto raised = [&](int i) {
      return __int_as_float(
          static_cast<int>(0x4B000000U | unpacked_code(i, Bits, [&](Index word) { return words[word]; })));
    };
    if (run_shares_levels) {
      const Levels levels = levels_at(first);
      float run = 0;
#pragma unroll
      for (int i = 0; i < kRun; ++i) run = fmaf(raised(i) - (0x1p23F - levels.lowest), x[first + i], run);
      sum = fmaf(run, levels.scale, sum);
      continue;
    }
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (first + i >= inputs) continue;
      const Levels levels = levels_at(first + i);
      sum = fmaf(level_of(raised(i) - 0x1p23F, levels.lowest, grid), levels.scale * x[first + i], sum);
    }
  }
  partial[warp][lane] = sum;
  __syncthreads();
  if (warp > 0 || strip * kStrip + lane >= product.y.cols) return;
  for (int other = 1; other < kStripThreads / kWarp; ++other) sum += partial[other][lane];
  deliver(product, row, strip * kStrip + lane, sum);
}

/// A warp for each output. A lane fetches `Count` neighbouring weights at once.
template <class Element, int Count>
__global__ void dense_kernel(ThinProduct product) {
  const Index row = blockIdx.x % product.x.rows;
  const Index output = blockIdx.x / product.x.rows * (kBlock / kWarp) + threadIdx.x / kWarp;
  if (output >= product.y.cols) return;
  const auto* x = product.x.at<float>(row);
  const auto* bundles = product.dense.at<Bundle<Element, Count>>(output);
  const float sum = row_sum<kWarp>(product.x.cols / Count, [&](Index i) {
    const Bundle<Element, Count> bundle = bundles[i];
    float part = 0;
#pragma unroll
    for (int j = 0; j < Count; ++j) part = fmaf(static_cast<float>(bundle.elements[j]), x[i * Count + j], part);
    return part;
  });
  if (threadIdx.x % kWarp == 0) deliver(product, row, output, sum);
}

template <class Element>
void multiply_dense(cudaStream_t stream, const ThinProduct& product) {
  constexpr int kWidest = 16;
  const DeviceView weights = product.dense;
  const bool aligned = reinterpret_cast<std::uintptr_t>(weights.data) % kWidest == 0 &&
                       weights.row_bytes() % kWidest == 0 && weights.stride_bytes() % kWidest == 0;
  launch(stream, aligned ? dense_kernel<Element, kWidest / sizeof(Element)> : dense_kernel<Element, 1>,
         product.x.rows * ceil_div(product.y.cols, kBlock / kWarp), kBlock, product);
}

}  // namespace

void multiply_thin(cudaStream_t stream, const ThinProduct& product) {
  if (!product.dense.empty()) {
    const DType type = product.dense.type;
    return (type == DType::f32   ? multiply_dense<float>
            : type == DType::f16 ? multiply_dense<__half>
                                 : multiply_dense<__nv_bfloat16>)(stream, product);
  }
  const int bits = product.grid.bits;
  launch(stream,
         bits == 2   ? packed_kernel<2>
         : bits == 3 ? packed_kernel<3>
         : bits == 4 ? packed_kernel<4>
                     : packed_kernel<8>,
         product.x.rows * ceil_div(product.y.cols, kStrip), kStripThreads, product);
}

}  // namespace gptq::cuda
