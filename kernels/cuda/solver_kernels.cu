// The kernels of the GPTQ solve. One thread follows one output, so neighbouring threads touch neighbouring memory.

#include "kernels/cuda/device_code.cuh"
#include "kernels/cuda/kernels.h"

namespace gptq::cuda {
namespace {

constexpr int kSteps = kSweepBlock;

/// Small blocks, because there are only a few thousand outputs to spread over all the multiprocessors.
constexpr int kSweepThreads = kOutputPadding;

__device__ Levels levels_of(const Sweep& block, Index j, Index output) {
  const Index group = *block.groups.at<std::int32_t>(0, j);
  return {
      *block.scales.at<float>(group, output) * *block.channel_scales.at<float>(0, j),
      block.grid.has_zero_points() ? -*block.zeros.at<float>(group, output) : static_cast<float>(-block.grid.middle())};
}

__device__ float kept_at(const DeviceView& kept, Index row, Index output) {
  return kept.empty() ? 1 : *kept.at<float>(row, output);
}

__device__ void keep(const Sweep& block, Index j, Index output, Rounded rounded) {
  *block.weights.at<float>(j, output) = rounded.error;
  *block.codes.at<std::uint8_t>(*block.order.at<std::int32_t>(0, j), output) = static_cast<std::uint8_t>(rounded.code);
}

/// The whole block of inputs in one launch. L comes from shared memory, one broadcast for the whole warp, and each
/// weight there is replaced by its error once it is rounded.
__global__ void sweep_kernel(Sweep block) {
  __shared__ float factor[kSteps][kSteps];
  __shared__ float weights[kSteps][kSweepThreads];
  __shared__ float scales[kSteps][kSweepThreads];
  const auto steps = static_cast<int>(block.weights.rows);
  const auto lane = static_cast<int>(threadIdx.x);
  const Index output = Index{blockIdx.x} * kSweepThreads + lane;
  static_assert(kSweepThreads == kSteps, "each thread loads one column of L");

  // Everything is fetched before the chain of dependent steps starts, so no step waits for memory.
  float feedback[kSteps];  // shared memory is full, so these two wait in the L1 cache
  float lowest[kSteps];
  std::uint64_t pruned = 0;
#pragma unroll 4
  for (int j = 0; j < steps; ++j) {
    factor[j][lane] = lane <= j ? *block.factor.at<float>(j, lane) : 0;
    weights[j][lane] = *block.weights.at<float>(j, output);
    const Levels levels = levels_of(block, j, output);
    scales[j][lane] = levels.scale;
    lowest[j] = levels.lowest;
    feedback[j] = *block.feedback.at<float>(j, output);
    if (kept_at(block.kept, j, output) == 0) pruned |= std::uint64_t{1} << j;
  }
  __syncthreads();

  for (int j = steps - 1; j >= 0; --j) {
    float sum = feedback[j];
#pragma unroll 8
    for (int i = steps - 1; i > j; --i) sum = fmaf(weights[i][lane], factor[i][j], sum);
    const Rounded rounded = round_weight(weights[j][lane], sum * (1 / factor[j][j]), (pruned >> j & 1U) == 0 ? 1 : 0,
                                         {scales[j][lane], lowest[j]}, block.grid);
    keep(block, j, output, rounded);
    weights[j][lane] = rounded.error;
  }
}

}  // namespace

void gather_block(cudaStream_t stream, const Reordering& matrix, Index row, Index col, DeviceView target) {
  for_each_element<2>(stream, target.rows, target.cols,
                      [=] __device__(Index i, Index j) { *target.at<float>(i, j) = matrix.at(row + i, col + j); });
}

void finish_tile(cudaStream_t stream, const int* status, DeviceView tile) {
  for_each_element<1>(stream, tile.rows, tile.cols, [=] __device__(Index row, Index col) {
    if (col > row) *tile.at<float>(row, col) = 0;
    if (row + col == 0 && *status != 0) *tile.at<float>(row, col) = NAN;
  });
}

void choose_scales(cudaStream_t stream, const ScaleSearch& search) {
  const Index members = search.weights.rows / search.scales.rows;
  for_each_element<1>(stream, search.scales.rows, search.scales.cols, [=] __device__(Index group, Index output) {
    const auto* rows = search.members.at<std::int32_t>(0, group * members);
    const auto cost_at = [&](CostRow row, Index i) { return *search.costs.at<float>(row, group * members + i); };
    const Levels levels = choose_levels(
        search.grid, search.aim, members,
        [&](Index i) {
          return *search.weights.at<float>(rows[i], output) * cost_at(kInverseChannelScale, i) *
                 kept_at(search.kept, rows[i], output);
        },
        cost_at);
    *search.scales.at<float>(group, output) = levels.scale;
    if (search.grid.has_zero_points()) *search.zeros.at<float>(group, output) = -levels.lowest;
  });
}

void choose_pruned(cudaStream_t stream, const Pruning& pruning) {
  for_each_element<1>(
      stream, pruning.kept.rows / pruning.run, pruning.kept.cols, [=] __device__(Index run, Index output) {
        const Index first = run * pruning.run;
        const bool as_before = pruning.count == Pruning::kAsBefore;
        auto count = static_cast<float>(as_before ? pruning.run : pruning.count);
        for (Index i = 0; as_before && i < pruning.run; ++i) count -= kept_at(pruning.kept, first + i, output);
        prune_least(
            count, pruning.run,
            [&](Index i) {
              return fabsf(*pruning.weights.at<float>(first + i, output)) * *pruning.pivots.at<float>(0, first + i);
            },
            [&](Index i, float kept) { *pruning.kept.at<float>(first + i, output) = kept; });
      });
}

void sweep(cudaStream_t stream, const Sweep& block) {
  if (!block.factor.empty())
    return launch(stream, sweep_kernel, block.weights.cols / kSweepThreads, kSweepThreads, block);
  for_each_element(stream, block.weights.rows, block.weights.cols, [=] __device__(Index j, Index output) {
    keep(block, j, output,
         round_weight(*block.weights.at<float>(j, output), 0, kept_at(block.kept, j, output),
                      levels_of(block, j, output), block.grid));
  });
}

void pack(cudaStream_t stream, DeviceView codes, int bits, DeviceView words) {
  for_each_element(stream, words.rows, words.cols, [=] __device__(Index row, Index output) {
    *words.at<std::uint32_t>(row, output) =
        packed_word(row, bits, [&](Index input) { return *codes.at<std::uint8_t>(input, output); });
  });
}

void dequantize(cudaStream_t stream, const DevicePacked& packed, Grid grid, DeviceView target) {
  const Index members = grid.group_length(target.rows);
  for_each_bundle(
      stream, target, {packed.words, packed.scales, packed.zeros}, [=] __device__(Index input, auto outputs) {
        // At 3 bits a code may straddle two words.
        const Index first = input * grid.bits / 32;
        const auto low_words = bundle_at<std::uint32_t>(packed.words, first, outputs);
        const auto high_words =
            bundle_at<std::uint32_t>(packed.words, (input * grid.bits + grid.bits - 1) / 32, outputs);
        const Index group = packed.group_of(input, members);
        const auto scales = load(packed.scales, group, outputs);
        const auto zeros = grid.has_zero_points()
                               ? load(packed.zeros, group, outputs)
                               : each([&](float /*scale*/) { return static_cast<float>(grid.middle()); }, scales);
        const auto weight = [&](std::uint32_t low, std::uint32_t high, float scale, float zero) {
          const auto code = unpacked_code(input, grid.bits, [&](Index row) { return row == first ? low : high; });
          return scale * (packed.channel_scale_of(input) * level_of(static_cast<float>(code), -zero, grid));
        };
        store(each(weight, low_words, high_words, scales, zeros), target, input, outputs);
      });
}

}  // namespace gptq::cuda
