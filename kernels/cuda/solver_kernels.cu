// The kernels of the GPTQ solve. One thread follows one output, so neighbouring threads touch neighbouring memory.

#include "kernels/cuda/device_code.cuh"
#include "kernels/cuda/kernels.h"

namespace gptq::cuda {
namespace {

constexpr int kSteps = kSweepBlock;

/// Small blocks, because there are only a few thousand outputs to spread over all the multiprocessors.
constexpr int kSweepThreads = kOutputPadding;

/// The whole block of inputs in one launch. The loops are unrolled so that every input's pending feedback stays in a
/// register, and L comes from shared memory, one broadcast for the whole warp.
__global__ void sweep_kernel(Sweep block, int members) {
  __shared__ float factor[kSteps][kSteps];
  __shared__ float weights[kSteps][kSweepThreads];
  __shared__ float scales[kSteps][kSweepThreads];
  const auto steps = static_cast<int>(block.weights.rows);
  const auto lane = static_cast<int>(threadIdx.x);
  const Index output = Index{blockIdx.x} * kSweepThreads + lane;
  static_assert(kSweepThreads == kSteps, "each thread loads one column of L");

  // Everything is fetched before the chain of dependent steps starts, so no step waits for memory.
  float feedback[kSteps];
#pragma unroll
  for (int j = 0; j < kSteps; ++j) {
    if (j >= steps) continue;
    factor[j][lane] = lane <= j ? *block.factor.at<float>(j, lane) : 0;
    weights[j][lane] = *block.weights.at<float>(j, output);
    scales[j][lane] = *block.scales.at<float>(*block.order.at<std::int32_t>(0, j) / members, output);
    feedback[j] = *block.feedback.at<float>(j, output);
  }
  __syncthreads();

#pragma unroll
  for (int j = kSteps - 1; j >= 0; --j) {
    if (j >= steps) continue;
    const Rounded rounded = round_weight(weights[j][lane], feedback[j], factor[j][j], scales[j][lane], block.grid);
    *block.weights.at<float>(j, output) = rounded.error;
    *block.codes.at<std::uint8_t>(*block.order.at<std::int32_t>(0, j), output) =
        static_cast<std::uint8_t>(rounded.code);
#pragma unroll
    for (int i = 0; i < j; ++i) feedback[i] = fmaf(rounded.error, factor[j][i], feedback[i]);
  }
}

}  // namespace

void gather_block(cudaStream_t stream, const Reordering& matrix, Index row, Index col, DeviceView target) {
  for_each_element<2>(stream, target.rows, target.cols,
                      [=] __device__(Index i, Index j) { *target.at<float>(i, j) = matrix.at(row + i, col + j); });
}

void mark_failure(cudaStream_t stream, const int* status, DeviceView tile) {
  for_each_element<1>(stream, 1, 1, [=] __device__(Index row, Index col) {
    if (*status != 0) *tile.at<float>(row, col) = NAN;
  });
}

void choose_scales(cudaStream_t stream, const ScaleSearch& search) {
  const Index members = search.grid.group_length(search.weights.rows);
  for_each_element<1>(stream, search.scales.rows, search.scales.cols, [=] __device__(Index group, Index output) {
    const auto* position = search.position.at<std::int32_t>(0, group * members);
    *search.scales.at<float>(group, output) = best_scale(
        search.grid, members, [&](Index i) { return *search.weights.at<float>(position[i], output); },
        [&](Index i) { return *search.pivots.at<float>(0, position[i]); });
  });
}

void sweep(cudaStream_t stream, const Sweep& block) {
  launch(stream, sweep_kernel, block.weights.cols / kSweepThreads, kSweepThreads, block,
         static_cast<int>(block.grid.group_length(block.codes.rows)));
}

void pack(cudaStream_t stream, DeviceView codes, int bits, DeviceView words) {
  for_each_element(stream, words.rows, words.cols, [=] __device__(Index row, Index output) {
    *words.at<std::uint32_t>(row, output) =
        packed_word(row, bits, [&](Index input) { return *codes.at<std::uint8_t>(input, output); });
  });
}

void dequantize(cudaStream_t stream, const DevicePackedView& packed, Grid grid, DeviceView target) {
  const Index members = grid.group_length(target.rows);
  for_each_element(stream, target.rows, target.cols, [=] __device__(Index input, Index output) {
    const auto code =
        unpacked_code(input, grid.bits, [&](Index row) { return *packed.words.at<std::uint32_t>(row, output); });
    const auto level = static_cast<float>(static_cast<int>(code) - grid.zero_point());
    store(level * load(packed.scales, input / members, output), target, input, output);
  });
}

}  // namespace gptq::cuda
