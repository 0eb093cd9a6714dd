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

HWY_INLINE Lanes kept_at(const DeviceView& kept, Index row, Index col) {
  return kept.empty() ? splat(1) : load(kept.at<float>(row, col));
}

void choose_scales(const ScaleSearch& search, Index group, Index first_output) {
  const Index members = search.weights.rows / search.scales.rows;
  const auto* rows = search.members.at<std::int32_t>(0, group * members);
  const auto cost_at = [costs = search.costs.at<float>(0, group * members), stride = search.costs.stride](
                           CostRow row, Index i) { return costs[row * stride + i]; };
  float* weights = scratch<0>(members * kLanes);

  for (Index output = first_output; output < first_output + kOutputPadding; output += kLanes) {
    for (Index i = 0; i < members; ++i)
      store(load(search.weights.at<float>(rows[i], output)) * splat(cost_at(kInverseChannelScale, i)) *
                kept_at(search.kept, rows[i], output),
            weights + i * kLanes);
    const Levels levels = choose_levels(
        search.grid, search.aim, members, [&](Index i) HWY_ATTR { return load(weights + i * kLanes); }, cost_at);
    store(levels.scale, search.scales.at<float>(group, output));
    if (search.grid.has_zero_points()) store(splat(0) - levels.lowest, search.zeros.at<float>(group, output));
  }
}

void choose_pruned(const Pruning& pruning, Index run, Index first_output) {
  const Index first = run * pruning.run;
  float* saliencies = scratch<0>(pruning.run * kLanes);
  for (Index output = first_output; output < first_output + kOutputPadding; output += kLanes) {
    const bool as_before = pruning.count == Pruning::kAsBefore;
    Lanes count = splat(static_cast<float>(as_before ? pruning.run : pruning.count));
    for (Index i = 0; i < pruning.run; ++i) {
      store(Abs(load(pruning.weights.at<float>(first + i, output))) * splat(*pruning.pivots.at<float>(0, first + i)),
            saliencies + i * kLanes);
      if (as_before) count = count - kept_at(pruning.kept, first + i, output);
    }
    prune_least(
        count, pruning.run, [&](Index i) HWY_ATTR { return load(saliencies + i * kLanes); },
        [&](Index i, Lanes kept) HWY_ATTR { store(kept, pruning.kept.at<float>(first + i, output)); });
  }
}

/// Rounds one vector of row j, and returns its error.
HWY_INLINE Lanes round_lanes(const Sweep& block, Index j, Index col, Lanes correction) {
  const hn::Rebind<std::uint8_t, decltype(kFloats)> bytes;
  const Index group = *block.groups.at<std::int32_t>(0, j);
  const Lanes zero = block.grid.has_zero_points() ? load(block.zeros.at<float>(group, col))
                                                  : splat(static_cast<float>(block.grid.middle()));
  const Levels levels{load(block.scales.at<float>(group, col)) * splat(*block.channel_scales.at<float>(0, j)),
                      splat(0) - zero};
  auto* weight = block.weights.at<float>(j, col);
  const Rounded rounded = round_weight(load(weight), correction, kept_at(block.kept, j, col), levels, block.grid);
  store(rounded.error, weight);
  hn::StoreU(hn::DemoteTo(bytes, hn::NearestInt(rounded.code)), bytes,
             block.codes.at<std::uint8_t>(*block.order.at<std::int32_t>(0, j), col));
  return rounded.error;
}

void round_row(const Sweep& shared, Index row) {
  const Sweep block = shared;  // a copy, which stores of bytes cannot alias
  for (Index col = 0; col < block.weights.cols; col += kLanes) round_lanes(block, row, col, splat(0));
}

void sweep(const Sweep& shared, Index first_output) {
  const Sweep block = shared;
  constexpr Index kChains = 4;  // independent sums, which hide the latency of each
  static_assert(kOutputPadding % (kChains * kLanes) == 0);
  const Index inputs = block.weights.rows;

  for (Index output = first_output; output < first_output + kOutputPadding; output += kChains * kLanes) {
    Lanes errors[kSweepBlock][kChains];
    for (Index j = inputs - 1; j >= 0; --j) {
      Lanes feedback[kChains];
      for (Index c = 0; c < kChains; ++c) feedback[c] = load(block.feedback.at<float>(j, output + c * kLanes));
      for (Index i = inputs - 1; i > j; --i) {
        const Lanes coupling = splat(*block.factor.at<float>(i, j));
        for (Index c = 0; c < kChains; ++c) feedback[c] = MulAdd(errors[i][c], coupling, feedback[c]);
      }
      const Lanes inverse_pivot = splat(1 / *block.factor.at<float>(j, j));
      for (Index c = 0; c < kChains; ++c)
        errors[j][c] = round_lanes(block, j, output + c * kLanes, feedback[c] * inverse_pivot);
    }
  }
}

// The width is a constant here, so that the compiler unrolls the shared bit arithmetic and vectorizes.
template <int Bits>
HWY_FLATTEN void pack_row(DeviceView codes, DeviceView words, Index word_row) {
  const auto* HWY_RESTRICT first = codes.at<std::uint8_t>(0);
  auto* HWY_RESTRICT target = words.at<std::uint32_t>(word_row);
  for (Index n = 0; n < words.cols; ++n) {
    target[n] = packed_word(word_row, Bits, [&](Index input) { return first[input * codes.stride + n]; });
  }
}

void pack(DeviceView codes, int bits, DeviceView words, Index word_row) {
  (bits == 2 ? pack_row<2> : bits == 3 ? pack_row<3> : bits == 4 ? pack_row<4> : pack_row<8>)(codes, words, word_row);
}

HWY_FLATTEN void dequantize(const DevicePacked& packed, Grid grid, DeviceView target, Index input) {
  const Index group = packed.group_of(input, grid.group_length(target.rows));
  const float* scales = read_row<0>(packed.scales, group);
  const float* zeros = grid.has_zero_points() ? read_row<1>(packed.zeros, group) : nullptr;
  float* HWY_RESTRICT values = scratch<2>(target.cols);
  const auto* HWY_RESTRICT words = packed.words.at<std::uint32_t>(0);
  const Index stride = packed.words.stride;
  for (Index n = 0; n < target.cols; ++n) {
    const auto code = unpacked_code(input, grid.bits, [&](Index word_row) { return words[word_row * stride + n]; });
    values[n] = static_cast<float>(static_cast<int>(code));
  }
  const Lanes channel_scale = splat(packed.channel_scale_of(input));
  for (Index n = 0; n < target.cols; n += kLanes) {
    const Lanes zero = zeros != nullptr ? load(zeros + n) : splat(static_cast<float>(grid.middle()));
    store(load(scales + n) * (channel_scale * level_of(load(values + n), splat(0) - zero, grid)), values + n);
  }
  write_row(values, target, input);
}

SolverKernels solver_table() {
  return {choose_scales, choose_pruned, sweep, round_row, pack, dequantize};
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
