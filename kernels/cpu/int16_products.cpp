// Products of floats, done in 16-bit integers. AVX2 multiplies twice as many of those at a time, but oneDNN has no such
// product. Each stretch of a's rows and of b's columns gets a scale of its own.

#include <Eigen/Core>
#include <cmath>
#include <cstring>
#include <vector>

#include "kernels/cpu/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/int16_products.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace gptq::cpu::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_AVX2

#include "kernels/cpu/lanes.inl"

using Integers = hn::Vec<decltype(kIntegers)>;
constexpr hn::Repartition<std::int16_t, decltype(kFloats)> kCodes;

constexpr Index kPairs = kInt16Stretch / 2;
static_assert(kInt16Stretch * kInt16TopCode * kInt16TopCode <= INT32_MAX);
/// The sums of so many rows and columns stay in registers.
constexpr Index kRows = 4;
constexpr Index kPanel = 2 * kLanes;
constexpr Index kColumnsInCache = 256;

/// Codes in pairs of neighbours along the depth, each pair in a word.
struct Operand {
  std::int32_t* pairs;
  float* scales;
};

/// By row, the words are kRowPitch apart. By column, they are in panels [kPairs, kPanel], kPanelPitch apart.
constexpr Index kRowPitch = kPairs;
constexpr Index kPanelPitch = (kPairs + 1) * kPanel;  // off a power of two, or the panels would share cache sets

template <int Slot>
Operand room_for(Index count) {
  const Index padded = round_up(count, kPanel);
  float* block = scratch<Slot>(padded * (kPairs + 2) + kPanel);
  block += -(reinterpret_cast<std::uintptr_t>(block) / sizeof(float)) % kPanel;  // to a cache line
  return {reinterpret_cast<std::int32_t*>(block + padded), block};
}

/// Loads `count` values, and zeros beyond them.
HWY_INLINE Lanes load_some(const float* values, Index count) {
  if (HWY_LIKELY(count >= kLanes)) return load(values);
  float padded[kLanes] = {};
  std::copy_n(values, std::max<Index>(count, 0), padded);
  return load(padded);
}

/// Compared as integers, a NaN is the largest. So it reaches the scale, and from there the result.
HWY_INLINE Integers with_size_of(Lanes values, Integers largest) {
  return Max(largest, hn::BitCast(kIntegers, Abs(values)));
}

HWY_INLINE Integers least_size() {
  return hn::BitCast(kIntegers, splat(1e-30F));
}

HWY_INLINE Lanes scale_for(Integers largest) {
  return hn::BitCast(kFloats, largest) * splat(1.0F / kInt16TopCode);
}

void round_rows(DeviceView x, Operand target) {
  const hn::Rebind<std::int16_t, decltype(kFloats)> narrow;
  for (Index row = 0; row < x.rows; ++row) {
    const auto* values = x.at<float>(row);
    for (Index i = 0; i < x.cols; i += kPanel) __builtin_prefetch(values + 4 * x.stride + i);
    Integers largest = least_size();
    for (Index i = 0; i < x.cols; i += kLanes) largest = with_size_of(load_some(values + i, x.cols - i), largest);
    const Lanes scale = scale_for(hn::MaxOfLanes(kIntegers, largest));
    const Lanes inverse = splat(1) / scale;
    target.scales[row] = hn::GetLane(scale);
    auto* codes = reinterpret_cast<std::int16_t*>(target.pairs + row * kRowPitch);
    for (Index i = 0; i < x.cols; i += kLanes)
      hn::StoreU(hn::DemoteTo(narrow, hn::NearestInt(load_some(values + i, x.cols - i) * inverse)), narrow, codes + i);
  }
}

/// Rounds up to kColumnsInCache columns to int16.
void round_columns(DeviceView x, Operand target) {
  const Index vectors = round_up(x.cols, kPanel) / kLanes;
  Integers largest[kColumnsInCache / kLanes];
  for (Index v = 0; v < vectors; ++v) largest[v] = least_size();
  for (Index row = 0; row < x.rows; ++row) {
    const auto* values = x.at<float>(row);
    for (Index i = 0; i < x.cols; i += kPanel) __builtin_prefetch(values + 4 * x.stride + i);
    for (Index v = 0; v < vectors; ++v)
      largest[v] = with_size_of(load_some(values + v * kLanes, x.cols - v * kLanes), largest[v]);
  }
  Lanes inverse[kColumnsInCache / kLanes];
  for (Index v = 0; v < vectors; ++v) {
    store(scale_for(largest[v]), target.scales + v * kLanes);
    inverse[v] = splat(1) / scale_for(largest[v]);
  }
  for (Index row = 0; row < x.rows; row += 2) {
    const auto* even = x.at<float>(row);
    const Index in_odd = row + 1 < x.rows ? x.cols : 0;
    for (Index v = 0; v < vectors; ++v) {
      const Index col = v * kLanes;
      const Integers low = hn::NearestInt(load_some(even + col, x.cols - col) * inverse[v]);
      const Integers high = hn::NearestInt(load_some(even + x.stride + col, in_odd - col) * inverse[v]);
      hn::Store(hn::Or(hn::And(low, hn::Set(kIntegers, 0xFFFF)), hn::ShiftLeft<16>(high)), kIntegers,
                target.pairs + col / kPanel * kPanelPitch + row / 2 * kPanel + col % kPanel);
    }
  }
}

Operand from_column(Operand whole, Index col) {
  return {whole.pairs + col / kPanel * kPanelPitch + col % kPanel, whole.scales + col};
}

/// Adds to kRows x kPanel of c, or to what there is of them.
template <bool ByColumn>
HWY_INLINE void multiply_panel(Operand a, Operand b, Index pairs, DeviceView c, bool assigns) {
  Integers sums[kRows][2];
  for (auto& row : sums) row[0] = row[1] = hn::Zero(kIntegers);
  Integers unused = hn::Zero(kIntegers);
  for (Index i = 0; i < kRows; ++i) __builtin_prefetch(c.at<float>(0) + i * c.stride + kPanel - 1);
#pragma GCC unroll 4
  for (Index pair = 0; pair < pairs; ++pair) {
    const auto left = hn::BitCast(kCodes, hn::Load(kIntegers, b.pairs + pair * kPanel));
    const auto right = hn::BitCast(kCodes, hn::Load(kIntegers, b.pairs + pair * kPanel + kLanes));
#pragma GCC unroll 8
    for (Index i = 0; i < kRows; ++i) {
      std::int32_t word = 0;
      std::memcpy(&word, a.pairs + (ByColumn ? pair * kPanel + i : i * kRowPitch + pair), sizeof word);
      const auto codes = hn::BitCast(kCodes, hn::Set(kIntegers, word));
      sums[i][0] = hn::ReorderWidenMulAccumulate(kIntegers, codes, left, sums[i][0], unused);
      sums[i][1] = hn::ReorderWidenMulAccumulate(kIntegers, codes, right, sums[i][1], unused);
    }
  }
  float results[kRows][kPanel];
#pragma GCC unroll 8
  for (Index i = 0; i < kRows * 2; ++i) {
    store(hn::ConvertTo(kFloats, sums[i / 2][i % 2]) * splat(a.scales[i / 2]) * load(b.scales + i % 2 * kLanes),
          results[i / 2] + i % 2 * kLanes);
  }
  for (Index i = 0; i < std::min(kRows, c.rows); ++i) {
    float* row = c.at<float>(0) + i * c.stride;
    if (HWY_LIKELY(c.cols >= kPanel)) {
      for (const Index j : {Index{0}, kLanes})
        store(load(results[i] + j) + (assigns ? splat(0) : load(row + j)), row + j);
    } else {
      for (Index j = 0; j < c.cols; ++j) row[j] = results[i][j] + (assigns ? 0 : row[j]);
    }
  }
}

template <bool ByColumn>
void multiply_stretch(const Product& product, Range depth, bool only_upper) {
  const DeviceView c = product.c;
  const Operand a = room_for<0>(c.rows);
  const Operand b = room_for<1>(kColumnsInCache);
  if constexpr (ByColumn) {
    for (const Range rows : pieces_of({0, c.rows}, kColumnsInCache))
      round_columns(product.a.block(depth, rows), from_column(a, rows.begin));
  } else {
    round_rows(product.a.col_block(depth), a);
  }
  const bool assigns = product.update == Update::assign && depth.begin == 0;
  const Index pairs = ceil_div(depth.size(), 2);
  for (const Range cols : pieces_of({0, c.cols}, kColumnsInCache)) {
    round_columns(product.b.block(depth, cols), b);
    for (Index row = 0; row < c.rows; row += kRows) {
      const Operand rows = ByColumn ? from_column(a, row) : Operand{a.pairs + row * kRowPitch, a.scales + row};
      const Index first = only_upper ? std::max(cols.begin, row - row % kPanel) : cols.begin;
      for (Index col = first; col < cols.end; col += kPanel) {
        multiply_panel<ByColumn>(rows, from_column(b, col - cols.begin), pairs, c.block({row, c.rows}, {col, c.cols}),
                                 assigns);
      }
    }
  }
}

void multiply_in_int16(const Product& product, bool only_upper) {
  for (const Range depth : pieces_of({0, product.depth()}, kInt16Stretch))
    (product.transpose_a ? multiply_stretch<true> : multiply_stretch<false>)(product, depth, only_upper);
}

#else

/// Wider instruction sets have not been measured.
constexpr Int16Kernel multiply_in_int16 = nullptr;

#endif

Int16Kernel int16_entry() {
  return multiply_in_int16;
}

}  // namespace
}  // namespace gptq::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gptq::cpu {

HWY_EXPORT(int16_entry);

Int16Kernel int16_kernel() {
  return HWY_DYNAMIC_DISPATCH(int16_entry)();
}

}  // namespace gptq::cpu
#endif
