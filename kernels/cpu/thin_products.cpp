// Products of a few tokens with weights as they are stored. Memory sets their pace, so each weight is read once.

#include <Eigen/Core>
#include <array>
#include <cmath>
#include <cstring>
#include <vector>

#include "kernels/cpu/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/thin_products.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace gptq::cpu::HWY_NAMESPACE {
namespace {

#include "kernels/cpu/lanes.inl"

using Words = hn::Vec<decltype(kWords)>;

constexpr Index kVectors = kStrip / kLanes;
/// So many codes fill whole words at any width.
constexpr Index kRun = 32;
constexpr Index kBytesAhead = 2048;

/// The bits that an input's code lies above the bottom of its word, where it can be converted in place. Else zero.
constexpr int raise_of(Index input, int bits) {
  const auto shift = static_cast<int>(input * bits % 32);
  return shift + bits < 32 ? shift : 0;
}

/// The codes of one input times 2^raise, for a vector of a strip's outputs.
HWY_INLINE Lanes raised_codes(const std::uint32_t* words, Index input, int bits, int raise) {
  const auto shift = static_cast<int>(input * bits % 32);
  const std::uint32_t* first = words + input * bits / 32 * kStrip;
  Words codes = hn::LoadU(kWords, first);
  if (shift != raise) codes = hn::ShiftRightSame(codes, shift);
  if (shift + bits > 32) codes = hn::Or(codes, hn::ShiftLeftSame(hn::LoadU(kWords, first + kStrip), 32 - shift));
  codes = hn::And(codes, hn::Set(kWords, ((1U << bits) - 1) << raise));
  return hn::ConvertTo(kFloats, hn::BitCast(hn::RebindToSigned<decltype(kWords)>(), codes));
}

struct Strip {
  const std::uint32_t* words;
  const float* scales;  ///< [groups, kStrip]
  const float* zeros;   ///< [groups, kStrip], or null

  [[nodiscard]] HWY_INLINE Lanes zero_at(Index place, Grid grid) const {
    return zeros != nullptr ? load(zeros + place) : splat(static_cast<float>(grid.middle()));
  }
};

/// Integer codes whose groups are whole runs. A group's scale and zero point are applied once, to its sum, and x makes
/// up for the codes' raises. That leaves a mask, a conversion and a product for each weight.
template <int Bits>
void sum_by_group(const ThinProduct& product, const Strip& strip, const float* x, float* sums) {
  constexpr Index kChains = kVectors < 8 ? 8 / kVectors : 1;  // independent sums, which hide the latency of each
  static constexpr auto kLowerings = [] {
    std::array<float, kRun> factors{};
    for (Index i = 0; i < kRun; ++i) factors[i] = 1 / static_cast<float>(1U << raise_of(i, Bits));
    return factors;
  }();
  const Index length = product.grid.group_length(product.x.cols);
  float* lowered = scratch<2>(product.x.cols);
  for (Index i = 0; i < product.x.cols; i += kLanes) store(load(x + i) * load(&kLowerings[i % kRun]), lowered + i);
  const std::uint32_t* words = strip.words;
  for (Index place = 0; place < product.x.cols / length * kStrip; place += kStrip) {
    Lanes of_x = splat(0);
    for (const float* end = x + length; x < end; x += kLanes) of_x = of_x - load(x);
    Lanes partial[kVectors][kChains];
    for (auto& chains : partial) {
      for (Lanes& chain : chains) chain = splat(0);
    }
    for (const float* end = lowered + length; lowered < end; lowered += kRun, words += Bits * kStrip) {
      for (Index line = 0; line < Bits * kStrip; line += 16) __builtin_prefetch(words + kBytesAhead / 4 + line);
#pragma GCC unroll 32
      for (Index i = 0; i < kRun; ++i) {
#pragma GCC unroll 8
        for (Index v = 0; v < kVectors; ++v) {
          Lanes& chain = partial[v][i % kChains];
          chain = MulAdd(raised_codes(words + v * kLanes, i, Bits, raise_of(i, Bits)), splat(lowered[i]), chain);
        }
      }
    }
    of_x = splat(sum_of(of_x));
    for (Index v = 0; v < kVectors; ++v) {
      Lanes total = of_x * strip.zero_at(place + v * kLanes, product.grid);
      for (const Lanes chain : partial[v]) total = total + chain;
      store(MulAdd(total, load(strip.scales + place + v * kLanes), load(sums + v * kLanes)), sums + v * kLanes);
    }
  }
}

/// The general path, for any grid.
void sum_by_input(const ThinProduct& product, const Strip& strip, const float* x, float* sums) {
  const Grid grid = product.grid;
  const Index length = grid.group_length(product.x.cols);
  Lanes totals[kVectors];
  for (Lanes& total : totals) total = splat(0);
  for (Index input = 0; input < product.x.cols; ++input) {
    const Index place = product.strips.group_of(input, length) * kStrip;
    for (Index v = 0; v < kVectors; ++v) {
      const Lanes code = raised_codes(strip.words + v * kLanes, input, grid.bits, 0);
      const Lanes level = level_of(code, splat(0) - strip.zero_at(place + v * kLanes, grid), grid);
      totals[v] = MulAdd(level, load(strip.scales + place + v * kLanes) * splat(x[input]), totals[v]);
    }
  }
  for (Index v = 0; v < kVectors; ++v) store(totals[v], sums + v * kLanes);
}

template <class Element>
HWY_INLINE Lanes load_as_floats(const Element* values) {
  if constexpr (std::is_same_v<Element, float>) {
    return load(values);
  } else {
    return hn::PromoteTo(kFloats, hn::LoadU(hn::Rebind<Element, decltype(kFloats)>(), values));
  }
}

template <class Element>
void sum_dense(DeviceView weights, const float* x, float* sums) {
  constexpr Index kChains = 4;
  const Index whole = weights.cols / (kChains * kLanes) * (kChains * kLanes);
  float* rest = scratch<0>(kChains * kLanes);
  for (Index n = 0; n < weights.rows; ++n) {
    const auto* row = weights.at<Element>(n);
    Lanes partial[kChains] = {splat(0), splat(0), splat(0), splat(0)};
    for (Index i = 0; i < whole; i += kChains * kLanes) {
      constexpr Index kBytes = sizeof(Element);
      for (Index line = 0; line < kChains * kLanes; line += 64 / kBytes)
        __builtin_prefetch(row + i + line + kBytesAhead / kBytes);
      for (Index c = 0; c < kChains; ++c)
        partial[c] = MulAdd(load_as_floats(row + i + c * kLanes), load(x + i + c * kLanes), partial[c]);
    }
    sums[n] = sum_of((partial[0] + partial[1]) + (partial[2] + partial[3]));
    if (whole < weights.cols) read_floats(weights.at(n, whole), weights.type, weights.cols - whole, rest);
    for (Index i = whole; i < weights.cols; ++i) sums[n] += rest[i - whole] * x[i];
  }
}

Strip open_strip(const ThinProduct& product, Index number) {
  const Index groups = product.grid.groups(product.x.cols);
  const auto as_floats = [&](DeviceView halves, float* floats) HWY_ATTR {
    read_floats(halves.at(number * groups), halves.type, groups * kStrip, floats);
    return floats;
  };
  return {product.strips.words.at<std::uint32_t>(number * product.grid.words(product.x.cols)),
          as_floats(product.strips.scales, scratch<0>(groups * kStrip)),
          product.grid.has_zero_points() ? as_floats(product.strips.zeros, scratch<1>(groups * kStrip)) : nullptr};
}

void multiply_strip(const ThinProduct& product, Index number) {
  const Grid grid = product.grid;
  const DType type = product.dense.type;
  const Range outputs{number * kStrip, std::min(product.y.cols, (number + 1) * kStrip)};
  const Strip strip = product.dense.empty() ? open_strip(product, number) : Strip{};
  const auto sum_floats = type == DType::f32   ? sum_dense<float>
                          : type == DType::f16 ? sum_dense<hwy::float16_t>
                                               : sum_dense<hwy::bfloat16_t>;
  const auto sum_codes = grid.is_desc_act() || grid.is_float() || grid.group_length(product.x.cols) % kRun != 0
                             ? sum_by_input
                         : grid.bits == 2 ? sum_by_group<2>
                         : grid.bits == 3 ? sum_by_group<3>
                         : grid.bits == 4 ? sum_by_group<4>
                                          : sum_by_group<8>;
  for (Index row = 0; row < product.x.rows; ++row) {
    float sums[kStrip] = {};
    if (product.dense.empty()) {
      sum_codes(product, strip, product.x.at<float>(row), sums);
    } else {
      sum_floats(product.dense.row_block(outputs), product.x.at<float>(row), sums);
    }
    auto* y = product.y.at<float>(row, outputs.begin);
    for (Index n = 0; n < outputs.size(); ++n) y[n] = product.update == Update::add ? y[n] + sums[n] : sums[n];
  }
}

ThinKernel thin_entry() {
  return multiply_strip;
}

}  // namespace
}  // namespace gptq::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gptq::cpu {

HWY_EXPORT(thin_entry);

ThinKernel thin_kernel() {
  return HWY_DYNAMIC_DISPATCH(thin_entry)();
}

}  // namespace gptq::cpu
#endif
