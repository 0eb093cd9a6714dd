#include <Eigen/Core>
#include <cmath>
#include <cstring>
#include <vector>

#include "kernels/cpu/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/solver_kernels.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace gptq::cpu::HWY_NAMESPACE {
namespace {

#include "kernels/cpu/lanes.inl"

void choose_scales(const ScaleSearch& search, Index group, Index first_output) {
  const Index members = search.grid.group_length(search.weights.rows);
  const auto* position = search.position.at<std::int32_t>(0, group * members);
  float* weights = scratch<0>(members * kLanes);
  float* pivots = scratch<1>(members);
  for (Index i = 0; i < members; ++i) pivots[i] = *search.pivots.at<float>(0, position[i]);

  for (Index output = first_output; output < first_output + kOutputPadding; output += kLanes) {
    for (Index i = 0; i < members; ++i)
      store(load(search.weights.at<float>(position[i], output)), weights + i * kLanes);
    const Lanes scale = best_scale(
        search.grid, members, [&](Index i) HWY_ATTR { return load(weights + i * kLanes); },
        [&](Index i) { return pivots[i]; });
    store(scale, search.scales.at<float>(group, output));
  }
}

void sweep(const Sweep& block, Index first_output) {
  constexpr Index kChains = 4;  // independent sums, which hide the latency of each
  static_assert(kOutputPadding % (kChains * kLanes) == 0);
  const Index inputs = block.weights.rows;
  const Index members = block.grid.group_length(block.codes.rows);
  const hn::Rebind<std::uint8_t, decltype(kFloats)> bytes;

  for (Index output = first_output; output < first_output + kOutputPadding; output += kChains * kLanes) {
    Lanes errors[kSweepBlock][kChains];
    for (Index j = inputs - 1; j >= 0; --j) {
      Lanes feedback[kChains];
      for (Index c = 0; c < kChains; ++c) feedback[c] = load(block.feedback.at<float>(j, output + c * kLanes));
      for (Index i = inputs - 1; i > j; --i) {
        const Lanes coupling = splat(*block.factor.at<float>(i, j));
        for (Index c = 0; c < kChains; ++c) feedback[c] = MulAdd(errors[i][c], coupling, feedback[c]);
      }
      const Index input = *block.order.at<std::int32_t>(0, j);
      for (Index c = 0; c < kChains; ++c) {
        const Index col = output + c * kLanes;
        auto* weight = block.weights.at<float>(j, col);
        const Rounded rounded = round_weight(load(weight), feedback[c], *block.factor.at<float>(j, j),
                                             load(block.scales.at<float>(input / members, col)), block.grid);
        errors[j][c] = rounded.error;
        store(rounded.error, weight);
        hn::StoreU(hn::DemoteTo(bytes, hn::NearestInt(rounded.code)), bytes, block.codes.at<std::uint8_t>(input, col));
      }
    }
  }
}

// The width is a constant here, so that the compiler unrolls the shared bit arithmetic and vectorizes.
template <int Bits>
void pack_row(DeviceView codes, DeviceView words, Index word_row) {
  const auto* HWY_RESTRICT first = codes.at<std::uint8_t>(0);
  auto* HWY_RESTRICT target = words.at<std::uint32_t>(word_row);
  for (Index n = 0; n < words.cols; ++n) {
    target[n] = packed_word(word_row, Bits, [&](Index input) { return first[input * codes.stride + n]; });
  }
}

void pack(DeviceView codes, int bits, DeviceView words, Index word_row) {
  (bits == 2 ? pack_row<2> : bits == 3 ? pack_row<3> : bits == 4 ? pack_row<4> : pack_row<8>)(codes, words, word_row);
}

void dequantize(const DevicePackedView& packed, Grid grid, DeviceView target, Index input) {
  float* HWY_RESTRICT values = read_row<0>(packed.scales, input / grid.group_length(target.rows));
  const auto* HWY_RESTRICT words = packed.words.at<std::uint32_t>(0);
  const Index stride = packed.words.stride;
  for (Index n = 0; n < target.cols; ++n) {
    const auto code = unpacked_code(input, grid.bits, [&](Index word_row) { return words[word_row * stride + n]; });
    values[n] *= static_cast<float>(static_cast<int>(code) - grid.zero_point());
  }
  write_row(values, target, input);
}

SolverKernels solver_table() {
  return {choose_scales, sweep, pack, dequantize};
}

}  // namespace
}  // namespace gptq::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gptq::cpu {

HWY_EXPORT(solver_table);

SolverKernels solver_kernels() {
  return HWY_DYNAMIC_DISPATCH(solver_table)();
}

}  // namespace gptq::cpu
#endif
