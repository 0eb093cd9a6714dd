// Kernels that reduce along rows. Every sum has a fixed order, so a run repeats to the bit.

#include "kernels/cuda/device_code.cuh"
#include "kernels/cuda/kernels.h"

namespace gptq::cuda {
namespace {

template <int Threads, class Term>
__device__ float row_max(Index count, Term term) {
  float largest = -INFINITY;
#pragma unroll 4
  for (Index i = threadIdx.x % Threads; i < count; i += Threads) largest = fmaxf(largest, term(i));
  return reduce<Threads>(largest, [](float a, float b) { return fmaxf(a, b); });
}

struct Totals {
  float largest;
  float log_sum_exp;
};

__device__ Totals totals_of(const float* logits, Index count) {
  const float largest = row_max<kBlock>(count, [&](Index i) { return logits[i]; });
  return {largest, largest + logf(row_sum<kBlock>(count, [&](Index i) { return expf(logits[i] - largest); }))};
}

/// `Threads` share a row.
template <int Threads, int Count>
__global__ void normalize_kernel(Normalization norm, DeviceView x, DeviceView y) {
  const Index row = Index{blockIdx.x} * (kBlock / Threads) + threadIdx.x / Threads;
  if (row >= x.rows) return;
  const auto mean_of = [&](auto term) {
    const auto of_bundle = [&](Index bundle) {
      float sum = 0;
      const auto values = load(x, row, Columns<Count>{bundle * Count});
      for (const float value : values.elements) sum += term(value);
      return sum;
    };
    return row_sum<Threads>(x.cols / Count, of_bundle) / static_cast<float>(x.cols);
  };
  const float mean = norm.kind == NormKind::layer ? mean_of([](float value) { return value; }) : 0;
  const float inverse = 1 / sqrtf(mean_of([&](float value) { return (value - mean) * (value - mean); }) + norm.epsilon);
  const auto normalized = [&](float value, float weight, float bias) {
    return fmaf((value - mean) * inverse, weight, bias);
  };
  for (Columns<Count> cols{threadIdx.x % Threads * Count}; cols.first < x.cols; cols.first += Index{Threads} * Count) {
    const auto bias = norm.bias.empty() ? Bundle<float, Count>{} : load(norm.bias, 0, cols);
    const auto weight =
        norm.weight.empty() ? each([](float /*zero*/) { return 1.0F; }, bias) : load(norm.weight, 0, cols);
    store(each(normalized, load(x, row, cols), weight, bias), y, row, cols);
  }
}

template <int Threads>
void normalize_with(cudaStream_t stream, const Normalization& norm, DeviceView x, DeviceView y) {
  const bool bundled = are_bundled({x, y, norm.weight, norm.bias});
  launch(stream, bundled ? normalize_kernel<Threads, kBundle> : normalize_kernel<Threads, 1>,
         ceil_div(x.rows, kBlock / Threads), kBlock, norm, x, y);
}

constexpr int kRecurThreads = 4 * kRecurrenceBlock;

/// A block takes an item, and each thread some of its value channels, which do not meet.
__global__ void recur_kernel(RecurrenceBlock block) {
  constexpr int kMost = kRecurrenceBlock;
  __shared__ RecurrenceGates gates[kMost];
  __shared__ float from_start[kMost];
  __shared__ float to_end[kMost];
  __shared__ float weights[2 * kMost][kMost + 1];  // the similarities, decayed from the key's position to the row's
  const RecurrenceBlock item = block.item(blockIdx.x);
  const auto length = static_cast<int>(item.length);
  const auto thread = static_cast<int>(threadIdx.x);
  if (thread < length) gates[thread] = gates_of(item, thread);
  __syncthreads();  // the gates
  if (thread < item.rows_per_item()) {
    const int position = thread % length;
    float log_decay = 0;
    for (int j = position; j >= 0; log_decay += gates[j--].log_decay) {
      weights[thread][j] = expf(log_decay) * *item.similarities.at<float>(thread, j);
      if (thread == length - 1) to_end[j] = expf(log_decay);
    }
    if (thread < length) from_start[position] = expf(log_decay);
  }
  __syncthreads();  // the decays
  for (Index channel = thread; channel < item.states.cols; channel += kRecurThreads) {
    float written[kMost];
    const auto recall = [&](int row, int position, int count) {
      float sum = from_start[position] * *item.recalled.at<float>(row, channel);
      for (int j = 0; j < count; ++j) sum = fmaf(weights[row][j], written[j], sum);
      return sum;
    };
    for (int i = 0; i < length; ++i) {
      const float value = *item.values.at<float>(i, channel);
      written[i] = gates[i].write * (item.strengths.empty() ? value : value - recall(length + i, i, i));
      *item.y.at<float>(i, channel) = item.query_scale * recall(i, i, i + 1) + *item.constants.at<float>(kSkip) * value;
      *item.writes.at<float>(i, channel) = to_end[i] * written[i];
    }
    for (Index row = 0; row < item.states.rows; ++row) *item.states.at<float>(row, channel) *= from_start[length - 1];
  }
}

__global__ void round_inputs_kernel(InputRounding rounding) {
  const Grid grid = Grid::of(rounding.grid);
  const Index width = rounding.x.cols;
  const auto* channel_scales = rounding.channel_scales.at<float>(0);
  const auto value = [&](Index i) { return load(rounding.x, blockIdx.x, i); };
  Levels levels{};
  if (rounding.grid.per_token) {
    const float low = -row_max<kBlock>(width, [&](Index i) { return -value(i) * channel_scales[i]; });
    const float high = row_max<kBlock>(width, [&](Index i) { return value(i) * channel_scales[i]; });
    levels = token_levels(fminf(low, 0), fmaxf(high, 0), grid);
  } else {
    levels = {*rounding.levels.at<float>(0, kInputScale), -*rounding.levels.at<float>(0, kInputZero)};
  }
  for (Index i = threadIdx.x; i < width; i += kBlock)
    store(rounded_input(value(i), channel_scales[i], levels, grid), rounding.y, blockIdx.x, i);
}

/// A warp for each row: rows are a few thousand scores at most, and stay in the L1 cache between the passes.
__global__ void softmax_kernel(DeviceView x, float scale, KeyMask mask, DeviceView y) {
  const Index row = Index{blockIdx.x} * (kBlock / kWarp) + threadIdx.x / kWarp;
  if (row >= x.rows) return;
  const Range keys = mask.visible_keys(row);
  const Index visible = keys.size();
  const auto* scores = x.at<float>(row, keys.begin);
  const float* bias = mask.bias_of(row);
  const auto biased = [&](Index i) { return bias == nullptr ? scores[i] : scores[i] + bias[keys.begin + i]; };
  const float largest = row_max<kWarp>(visible, biased);
  const auto power = [&](Index i) { return expf((biased(i) - largest) * scale); };
  const float inverse = 1 / row_sum<kWarp>(visible, power);
  for (Index i = threadIdx.x % kWarp; i < x.cols; i += kWarp)
    store(i >= keys.begin && i < keys.end ? power(i - keys.begin) * inverse : 0, y, row, i);
}

/// Each thread sums a run of consecutive tokens; the first thread then walks the runs, and the run that it stops in.
__global__ void sample_kernel(DeviceView logits, float scale, DeviceView uniforms, DeviceView tokens) {
  __shared__ float run_sums[kBlock];
  const auto* values = logits.at<float>(blockIdx.x);
  const float largest = row_max<kBlock>(logits.cols, [&](Index i) { return values[i]; });
  const auto weight = [&](Index i) { return expf((values[i] - largest) * scale); };
  const Index run = ceil_div(logits.cols, kBlock);
  float sum = 0;
  for (Index i = threadIdx.x * run; i < (threadIdx.x + 1) * run && i < logits.cols; ++i) sum += weight(i);
  run_sums[threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.x != 0) return;

  float total = 0;
  for (const float run_sum : run_sums) total += run_sum;
  float left = *uniforms.at<float>(0, blockIdx.x) * total;
  Index token = 0;
  for (; token + run < logits.cols && run_sums[token / run] <= left; token += run) left -= run_sums[token / run];
  for (; token + 1 < logits.cols && weight(token) <= left; ++token) left -= weight(token);
  *tokens.at<std::int32_t>(0, blockIdx.x) = static_cast<std::int32_t>(token);
}

__global__ void score_kernel(DeviceView logits, DeviceView reference, DeviceView targets, DeviceView scores) {
  const Index row = blockIdx.x;
  const auto* own = logits.at<float>(row);
  const auto* wanted = reference.empty() ? own : reference.at<float>(row);
  const Totals of_own = totals_of(own, logits.cols);
  const Totals of_wanted = reference.empty() ? of_own : totals_of(wanted, logits.cols);
  const float own_total = of_own.log_sum_exp;
  const float wanted_total = of_wanted.log_sum_exp;
  const Index compared = reference.empty() ? 0 : logits.cols;
  const float divergence = row_sum<kBlock>(compared, [&](Index i) {
    return expf(wanted[i] - wanted_total) * (wanted[i] - own[i] + (own_total - wanted_total));
  });
  const float at_favourite =
      row_max<kBlock>(compared, [&](Index i) { return wanted[i] == of_wanted.largest ? own[i] : -INFINITY; });
  if (threadIdx.x != 0) return;
  const Index target = *targets.at<std::int32_t>(0, row);
  *scores.at<float>(row, kLoss) = own_total - own[target];
  *scores.at<float>(row, kReferenceLoss) = wanted_total - wanted[target];
  *scores.at<float>(row, kDivergence) = divergence;
  *scores.at<float>(row, kAgreement) = reference.empty() || at_favourite == of_own.largest ? 1 : 0;
}

}  // namespace

void normalize(cudaStream_t stream, const Normalization& norm, DeviceView x, DeviceView y) {
  (x.cols <= Index{kWarp} * kBundle ? normalize_with<kWarp> : normalize_with<kBlock>)(stream, norm, x, y);
}

void recur(cudaStream_t stream, const RecurrenceBlock& block) {
  launch(stream, recur_kernel, block.items(), kRecurThreads, block);
}

void round_inputs(cudaStream_t stream, const InputRounding& rounding) {
  launch(stream, round_inputs_kernel, rounding.x.rows, kBlock, rounding);
}

void softmax(cudaStream_t stream, DeviceView x, float scale, const KeyMask& mask, DeviceView y) {
  launch(stream, softmax_kernel, ceil_div(x.rows, kBlock / kWarp), kBlock, x, scale, mask, y);
}

void sample(cudaStream_t stream, DeviceView logits, float scale, DeviceView uniforms, DeviceView tokens) {
  launch(stream, sample_kernel, logits.rows, kBlock, logits, scale, uniforms, tokens);
}

void score(cudaStream_t stream, DeviceView logits, DeviceView reference, DeviceView targets, DeviceView scores) {
  launch(stream, score_kernel, logits.rows, kBlock, logits, reference, targets, scores);
}

}  // namespace gptq::cuda
