#include <Eigen/Core>
#include <array>
#include <cmath>
#include <cstring>
#include <vector>

#include "kernels/cpu/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/row_kernels.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace gptq::cpu::HWY_NAMESPACE {
namespace {

#include "kernels/cpu/lanes.inl"

void convert_row(const std::byte* source, DType from, std::byte* target, DType to, Index count) {
  constexpr Index kPiece = 2048;
  float* values = scratch<0>(kPiece);
  for (Index first = 0; first < count; first += kPiece) {
    const Index size = std::min(kPiece, count - first);
    read_floats(source + first * size_of(from), from, size, values);
    write_floats(values, size, target + first * size_of(to), to);
  }
}

void transpose(DeviceView source, DeviceView order, DeviceView target, Range target_cols) {
  const Index width = target_cols.size();
  const Index pitch = source.cols + kLanes;  // off a power of two, or the rows would share cache sets
  float* rows = scratch<0>(width * pitch);
  for (Index n = 0; n < width; ++n) {
    if (target_cols.begin + n < source.rows) {
      read_floats(source.at(target_cols.begin + n), source.type, source.cols, rows + n * pitch);
    } else {
      std::fill_n(rows + n * pitch, source.cols, 0.0F);
    }
  }
  float* column = scratch<1>(width);
  for (Index j = 0; j < target.rows; ++j) {
    const Index from = order.empty() ? j : *order.at<std::int32_t>(0, j);
    for (Index n = 0; n < width; ++n) column[n] = rows[n * pitch + from];
    write_floats(column, width, target.at(j, target_cols.begin), target.type);
  }
}

void blend(const Blend& terms, Index row) {
  float* values = read_row<0>(terms.a, row);
  if (!terms.b.empty()) {
    const float* added = read_row<1>(terms.b, row);
    for (Index i = 0; i < terms.a.cols; i += kLanes)
      store(MulAdd(load(added + i), splat(terms.factor), load(values + i)), values + i);
  }
  if (!terms.column_scales.empty()) {
    const float* scales = read_row<1>(terms.column_scales, 0);
    for (Index i = 0; i < terms.a.cols; i += kLanes) store(load(values + i) * load(scales + i), values + i);
  }
  for (Index i = 0; terms.cap > 0 && i < terms.a.cols; i += kLanes)
    store(capped(load(values + i), terms.cap), values + i);
  write_row(values, terms.target, row);
}

void add_column_squares(DeviceView x, DeviceView sums) {
  float* totals = read_row<0>(sums, 0);
  for (Index row = 0; row < x.rows; ++row) {
    const float* values = read_row<1>(x, row);
    for (Index i = 0; i < x.cols; i += kLanes)
      store(MulAdd(load(values + i), load(values + i), load(totals + i)), totals + i);
  }
  write_row(totals, sums, 0);
}

void count_magnitudes(DeviceView x, DeviceView counts) {
  auto* table = counts.at<float>(0);
  for (Index row = 0; row < x.rows; ++row) {
    float* bins = read_row<0>(x, row);
    for (Index i = 0; i < x.cols; i += kLanes) store(magnitude_bin(load(bins + i)), bins + i);
    for (Index i = 0; i < x.cols; ++i) ++table[i * counts.stride + static_cast<int>(bins[i])];
  }
}

void round_inputs(const InputRounding& rounding, Index row) {
  const Grid grid = Grid::of(rounding.grid);
  float* values = read_row<0>(rounding.x, row);
  const float* channel_scales = read_row<1>(rounding.channel_scales, 0, 1);
  Levels levels{splat(0), splat(0)};
  if (rounding.grid.per_token) {
    Lanes low = splat(0);
    Lanes high = splat(0);
    for (Index i = 0; i < rounding.x.cols; i += kLanes) {
      low = Min(low, load(values + i) * load(channel_scales + i));
      high = Max(high, load(values + i) * load(channel_scales + i));
    }
    levels = token_levels(hn::MinOfLanes(kFloats, low), hn::MaxOfLanes(kFloats, high), grid);
  } else {
    levels = {splat(*rounding.levels.at<float>(0, kInputScale)), splat(-*rounding.levels.at<float>(0, kInputZero))};
  }
  for (Index i = 0; i < rounding.x.cols; i += kLanes)
    store(rounded_input(load(values + i), load(channel_scales + i), levels, grid), values + i);
  write_row(values, rounding.y, row);
}

void add_bias(DeviceView bias, DeviceView x, Index row) {
  float* values = read_row<0>(x, row);
  const float* added = read_row<1>(bias, 0);
  for (Index i = 0; i < x.cols; i += kLanes) store(load(values + i) + load(added + i), values + i);
  write_row(values, x, row);
}

void normalize(const Normalization& norm, DeviceView x, DeviceView y, Index row) {
  float* values = read_row<0>(x, row);
  const auto width = static_cast<float>(x.cols);
  if (norm.kind == NormKind::layer) {
    Lanes sum = splat(0);
    for (Index i = 0; i < x.cols; i += kLanes) sum = sum + load(values + i);
    const Lanes mean = splat(sum_of(sum) / width);
    for (Index i = 0; i < x.cols; i += kLanes) store(load(values + i) - mean, values + i);
    store(splat(0), values + x.cols);
  }
  Lanes squares = splat(0);
  for (Index i = 0; i < x.cols; i += kLanes) squares = MulAdd(load(values + i), load(values + i), squares);
  const Lanes inverse = splat(1 / std::sqrt(sum_of(squares) / width + norm.epsilon));

  const float* weight = norm.weight.empty() ? nullptr : read_row<1>(norm.weight, 0);
  const float* bias = norm.bias.empty() ? nullptr : read_row<2>(norm.bias, 0);
  for (Index i = 0; i < x.cols; i += kLanes) {
    store(MulAdd(load(values + i) * inverse, weight != nullptr ? load(weight + i) : splat(1),
                 bias != nullptr ? load(bias + i) : splat(0)),
          values + i);
  }
  write_row(values, y, row);
}

void activate(Activation function, DeviceView x, DeviceView factors, DeviceView y, Index row) {
  float* values = read_row<0>(x, row);
  const float* gated = factors.empty() ? nullptr : read_row<1>(factors, row);
  for (Index i = 0; i < y.cols; i += kLanes) {
    const Lanes activated = activation_of(function, load(values + i));
    store(gated != nullptr ? activated * load(gated + i) : activated, values + i);
  }
  write_row(values, y, row);
}

void gather_columns(DeviceView source, DeviceView order, DeviceView target, Index row) {
  const float* values = read_row<0>(source, row);
  const auto* from = order.at<std::int32_t>(0);
  float* gathered = scratch<1>(target.cols);
  for (Index j = 0; j < target.cols; ++j) gathered[j] = from[j] < 0 ? 0 : values[from[j]];
  write_row(gathered, target, row);
}

void convolve(const Convolution& convolution, Index row) {
  const Index channels = convolution.y.cols;
  float* sums = convolution.bias.empty() ? scratch<0>(channels) : read_row<0>(convolution.bias, 0);
  if (convolution.bias.empty()) std::fill_n(sums, channels + kLanes, 0.0F);
  for (Index tap = 0; tap < convolution.weights.rows; ++tap) {
    const float* values = read_row<1>(convolution.input(row, tap), 0);
    const float* weights = read_row<2>(convolution.weights, tap);
    for (Index i = 0; i < channels; i += kLanes)
      store(MulAdd(load(values + i), load(weights + i), load(sums + i)), sums + i);
  }
  for (Index i = 0; i < channels; i += kLanes) store(activation_of(Activation::silu, load(sums + i)), sums + i);
  write_row(sums, convolution.y, row);
}

/// sums += factor · values, in whole vectors.
HWY_INLINE void add_times(const float* values, float factor, Index count, float* sums) {
  for (Index i = 0; i < count; i += kLanes) store(MulAdd(load(values + i), splat(factor), load(sums + i)), sums + i);
}

HWY_INLINE void multiply_by(float factor, Index count, float* values) {
  Index i = 0;
  for (; i + kLanes <= count; i += kLanes) store(load(values + i) * splat(factor), values + i);
  for (; i < count; ++i) values[i] *= factor;
}

void recur(const RecurrenceBlock& item) {
  const Index size = item.states.cols;
  const Index pitch = round_up(size, kLanes);
  float* written = scratch<0>(item.length * pitch);
  std::array<float, kRecurrenceBlock + kLanes> log_decays{};  // since each position, and so 0 for the current one
  std::array<float, kRecurrenceBlock + kLanes> decays{};
  float since_start = 0;
  for (Index i = 0; i < item.length; ++i) {
    const RecurrenceGates gates = gates_of(item, i);
    since_start += gates.log_decay;
    for (Index j = 0; j < i; ++j) log_decays[j] += gates.log_decay;
    for (Index j = 0; j <= i; j += kLanes) store(exponential(load(&log_decays[j])), &decays[j]);
    // Sᵀ times a query or a key, from the block's first state and the `count` writes since.
    const auto recall = [&](Index row, Index count) HWY_ATTR {
      float* sums = read_row<1>(item.recalled, row);
      multiply_by(hn::GetLane(exponential(splat(since_start))), size, sums);
      for (Index j = 0; j < count; ++j)
        add_times(written + j * pitch, decays[j] * *item.similarities.at<float>(row, j), size, sums);
      return sums;
    };
    const float* values = read_row<2>(item.values, i);
    float* own = written + i * pitch;
    std::copy_n(values, pitch, own);
    if (!item.strengths.empty()) add_times(recall(item.length + i, i), -1, size, own);
    multiply_by(gates.write, size, own);
    float* y = recall(i, i + 1);
    multiply_by(item.query_scale, size, y);
    add_times(values, *item.constants.at<float>(kSkip), size, y);
    write_row(y, item.y, i);
  }
  for (Index i = 0; i < item.length; ++i) {
    multiply_by(decays[i], size, written + i * pitch);
    write_row(written + i * pitch, item.writes, i);
  }
  for (Index row = 0; row < item.states.rows; ++row)
    multiply_by(hn::GetLane(exponential(splat(since_start))), size, item.states.at<float>(row));
}

void split_heads(DeviceView qkv, DeviceView rotary, const Heads& heads, Index token) {
  const HeadLayout& layout = heads.layout;
  const Index half = rotary.cols / 2;
  const float* values = read_row<0>(qkv, token);
  const float* angles = rotary.empty() ? nullptr : read_row<1>(rotary, heads.past + token % heads.length);
  float* turned = scratch<2>(layout.head_size);
  for (Index kv_head = 0; kv_head < layout.kv_heads; ++kv_head) {
    for (Index member = 0; member < layout.group() + 2; ++member) {
      const float* head = values + layout.column(kv_head, member);
      if (angles != nullptr && member <= layout.group()) {
        // Two loops, as the last vector of the first half may spill into the second.
        for (Index i = 0; i < half; i += kLanes) {
          store(load(head + i) * load(angles + i) - load(head + half + i) * load(angles + half + i), turned + i);
        }
        for (Index i = 0; i < half; i += kLanes) {
          store(load(head + half + i) * load(angles + i) + load(head + i) * load(angles + half + i), turned + half + i);
        }
        std::copy(head + 2 * half, head + layout.head_size, turned + 2 * half);
        head = turned;
      }
      write_row(head, heads.place(token, kv_head, member), 0);
    }
  }
}

struct Exponentials {
  float largest;
  float sum;
};

/// values = exp(scale · (values − their largest)). They must be followed by a vector of −∞.
HWY_INLINE Exponentials exponentiate(float* values, Index count, float scale) {
  Lanes tops = splat(-INFINITY);
  for (Index i = 0; i < count; i += kLanes) tops = Max(tops, load(values + i));
  const Lanes largest = hn::MaxOfLanes(kFloats, tops);
  Lanes sum = splat(0);
  for (Index i = 0; i < count; i += kLanes) {
    const Lanes power = exponential((load(values + i) - largest) * splat(scale));
    sum = sum + power;
    store(power, values + i);
  }
  return {hn::GetLane(largest), sum_of(sum)};
}

void softmax(DeviceView x, float scale, const KeyMask& mask, DeviceView y, Index row) {
  const Range keys = mask.visible_keys(row);
  const Index visible = keys.size();
  const float* scores = x.at<float>(row, keys.begin);
  float* values = scratch<0>(x.cols);
  float* seen = std::fill_n(values, keys.begin, 0.0F);
  if (const float* bias = mask.bias_of(row)) {
    for (Index i = 0; i < visible; ++i) seen[i] = scores[i] + bias[keys.begin + i];
  } else {
    std::copy_n(scores, visible, seen);
  }
  store(splat(-INFINITY), seen + visible);
  const Lanes inverse = splat(1 / exponentiate(seen, visible, scale).sum);
  Index i = 0;
  for (; i < visible; i += kLanes) store(load(seen + i) * inverse, seen + i);
  for (; keys.begin + i < x.cols; i += kLanes) store(splat(0), seen + i);
  write_row(values, y, row);
}

void sample(DeviceView logits, float scale, DeviceView uniforms, DeviceView tokens, Index row) {
  float* weights = read_row<0>(logits, row, -INFINITY);
  float left = *uniforms.at<float>(0, row) * exponentiate(weights, logits.cols, scale).sum;
  Index token = 0;
  for (; token + kLanes < logits.cols; token += kLanes) {
    const float passed = sum_of(load(weights + token));
    if (passed > left) break;
    left -= passed;
  }
  for (; token + 1 < logits.cols && weights[token] <= left; ++token) left -= weights[token];
  *tokens.at<std::int32_t>(0, row) = static_cast<std::int32_t>(token);
}

void score(DeviceView logits, DeviceView reference, DeviceView targets, DeviceView scores, Index row) {
  const Index target = *targets.at<std::int32_t>(0, row);
  auto* results = scores.at<float>(row);
  const Exponentials own = exponentiate(read_row<0>(logits, row, -INFINITY), logits.cols, 1);
  const float own_total = own.largest + std::log(own.sum);
  results[kLoss] = results[kReferenceLoss] = own_total - *logits.at<float>(row, target);
  results[kDivergence] = 0;
  results[kAgreement] = 1;
  if (reference.empty()) return;

  float* powers = read_row<0>(reference, row, -INFINITY);
  const Exponentials wanted = exponentiate(powers, logits.cols, 1);
  const float wanted_total = wanted.largest + std::log(wanted.sum);
  const float* own_logits = read_row<1>(logits, row, -1e30F);
  const float* wanted_logits = read_row<2>(reference, row, -1e30F);
  const Lanes offset = splat(own_total - wanted_total);
  Lanes divergence = splat(0);
  Lanes at_favourite = splat(-INFINITY);
  for (Index i = 0; i < logits.cols; i += kLanes) {
    divergence = MulAdd(load(powers + i), load(wanted_logits + i) - load(own_logits + i) + offset, divergence);
    at_favourite = IfThenElse(load(wanted_logits + i) == splat(wanted.largest), Max(at_favourite, load(own_logits + i)),
                              at_favourite);
  }
  results[kReferenceLoss] = wanted_total - wanted_logits[target];
  results[kDivergence] = sum_of(divergence) / wanted.sum;
  results[kAgreement] = hn::GetLane(hn::MaxOfLanes(kFloats, at_favourite)) == own.largest ? 1 : 0;
}

RowKernels row_table() {
  return {convert_row,
          transpose,
          blend,
          add_column_squares,
          count_magnitudes,
          round_inputs,
          add_bias,
          normalize,
          activate,
          gather_columns,
          convolve,
          recur,
          split_heads,
          softmax,
          sample,
          score,
          hwy::TargetName(HWY_TARGET)};
}

}  // namespace
}  // namespace gptq::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gptq::cpu {

HWY_EXPORT(row_table);

RowKernels row_kernels() {
  return HWY_DYNAMIC_DISPATCH(row_table)();
}

}  // namespace gptq::cpu
#endif
