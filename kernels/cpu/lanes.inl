// One instruction set's vector of floats, and how rows of any float type get into it and out again.
// Included inside Highway's per-target namespace.

namespace hn = hwy::HWY_NAMESPACE;
using hn::Abs, hn::IfThenElse, hn::Max, hn::Min, hn::MulAdd, hn::Round;

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::RebindToSigned<decltype(kFloats)> kIntegers;
constexpr hn::RebindToUnsigned<decltype(kFloats)> kWords;
using Lanes = hn::Vec<decltype(kFloats)>;
constexpr Index kLanes = hn::MaxLanes(kFloats);

#undef GPTQ_LANE_FUNCTION
#define GPTQ_LANE_FUNCTION HWY_INLINE HWY_MAYBE_UNUSED

GPTQ_LANE_FUNCTION Lanes splat(float value) {
  return hn::Set(kFloats, value);
}

GPTQ_LANE_FUNCTION Lanes load(const float* values) {
  return hn::LoadU(kFloats, values);
}

GPTQ_LANE_FUNCTION void store(Lanes lanes, float* values) {
  hn::StoreU(lanes, kFloats, values);
}

GPTQ_LANE_FUNCTION float sum_of(Lanes lanes) {
  return hn::GetLane(hn::SumOfLanes(kFloats, lanes));
}

/// Good to 2e-7. Results below e^-60 are zero, which keeps slow subnormal numbers out of the products that follow.
GPTQ_LANE_FUNCTION Lanes exponential(Lanes x) {
  const Lanes bounded = Min(splat(88), Max(splat(-61), x));
  const Lanes power = Round(bounded * splat(1.44269504F));
  const Lanes rest = MulAdd(power, splat(2.12194440e-4F), MulAdd(power, splat(-0.693359375F), bounded));
  Lanes series = MulAdd(rest, splat(1.0F / 720), splat(1.0F / 120));
  series = MulAdd(rest, series, splat(1.0F / 24));
  series = MulAdd(rest, series, splat(1.0F / 6));
  series = MulAdd(rest, series, splat(0.5F));
  series = MulAdd(rest, series, splat(1));
  series = MulAdd(rest, series, splat(1));
  const auto exponent = hn::ShiftLeft<23>(hn::NearestInt(power) + hn::Set(kIntegers, 127));
  return hn::IfThenZeroElse(x < splat(-60), series * hn::BitCast(kFloats, exponent));
}

/// For positive x. Adding a number 2^13 times larger pushes out the bits that f16 lacks.
GPTQ_LANE_FUNCTION Lanes nearest_half(Lanes x) {
  const Lanes magic = Max(hn::And(x, splat(INFINITY)), splat(0x1p-14F)) * splat(0x1p13F);
  return IfThenElse(x < splat(65520), (x + magic) - magic, splat(INFINITY));
}

GPTQ_LANE_FUNCTION Lanes top_bits(Lanes x) {
  return hn::ConvertTo(kFloats, hn::ShiftRight<20>(hn::BitCast(kIntegers, x)));
}
GPTQ_LANE_FUNCTION Lanes from_top_bits(Lanes bits) {
  return hn::BitCast(kFloats, hn::ShiftLeft<20>(hn::NearestInt(bits)));
}

#include "kernels/grids/lane_math.inl"

/// This thread's buffer number `Slot`, with room for whole vectors beyond `count`.
template <int Slot>
GPTQ_LANE_FUNCTION float* scratch(Index count) {
  thread_local std::vector<float> buffer;
  if (std::ssize(buffer) < count + 2 * kLanes) buffer.resize(count + 2 * kLanes);
  return buffer.data();
}

/// Writes `count` floats and nothing beyond them.
inline HWY_MAYBE_UNUSED void read_floats(const std::byte* source, DType type, Index count, float* HWY_RESTRICT target) {
  Index i = 0;
  if (type == DType::f32) {
    std::memcpy(target, source, count * sizeof(float));
  } else if (type == DType::bf16) {
    const auto* values = reinterpret_cast<const hwy::bfloat16_t*>(source);
    const hn::Rebind<hwy::bfloat16_t, decltype(kFloats)> narrow;
    for (; i + kLanes <= count; i += kLanes) store(hn::PromoteTo(kFloats, hn::LoadU(narrow, values + i)), target + i);
    for (; i < count; ++i) target[i] = hwy::F32FromBF16(values[i]);
  } else {
    const auto* values = reinterpret_cast<const hwy::float16_t*>(source);
    const hn::Rebind<hwy::float16_t, decltype(kFloats)> narrow;
    for (; i + kLanes <= count; i += kLanes) store(hn::PromoteTo(kFloats, hn::LoadU(narrow, values + i)), target + i);
    for (; i < count; ++i) target[i] = static_cast<float>(reinterpret_cast<const Eigen::half*>(source)[i]);
  }
}

inline HWY_MAYBE_UNUSED void write_floats(const float* HWY_RESTRICT source, Index count, std::byte* target,
                                          DType type) {
  Index i = 0;
  if (type == DType::f32) {
    std::memcpy(target, source, count * sizeof(float));
  } else if (type == DType::bf16) {
    // Highway's own conversion truncates in some versions, so it gets values that are rounded already.
    const hn::Rebind<hwy::bfloat16_t, decltype(kFloats)> narrow;
    for (; i + kLanes <= count; i += kLanes) {
      const auto bits = hn::BitCast(kWords, load(source + i));
      const auto rounded = bits + hn::Set(kWords, 0x7FFF) + hn::And(hn::ShiftRight<16>(bits), hn::Set(kWords, 1));
      hn::StoreU(hn::DemoteTo(narrow, hn::BitCast(kFloats, hn::And(rounded, hn::Set(kWords, 0xFFFF0000U)))), narrow,
                 reinterpret_cast<hwy::bfloat16_t*>(target) + i);
    }
    for (; i < count; ++i) reinterpret_cast<Eigen::bfloat16*>(target)[i] = Eigen::bfloat16(source[i]);
  } else {
    for (; i < count; ++i) reinterpret_cast<Eigen::half*>(target)[i] = Eigen::half(source[i]);  // never an activation
  }
}

/// One row as floats in this thread's buffer `Slot`, followed by a vector's worth of `padding`.
template <int Slot>
GPTQ_LANE_FUNCTION float* read_row(DeviceView matrix, Index row, float padding = 0) {
  float* values = scratch<Slot>(matrix.cols);
  read_floats(matrix.at(row), matrix.type, matrix.cols, values);
  store(splat(padding), values + matrix.cols);
  return values;
}

GPTQ_LANE_FUNCTION void write_row(const float* values, DeviceView matrix, Index row) {
  write_floats(values, matrix.cols, matrix.at(row), matrix.type);
}
