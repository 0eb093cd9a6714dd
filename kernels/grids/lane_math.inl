// The arithmetic on single elements that both back ends share. `Lanes` is a SIMD vector on the CPU and one float on a
// GPU. The including file defines it, GPTQ_LANE_FUNCTION, and on it: splat, Abs, Min, Max, Round, MulAdd, IfThenElse,
// exponential, nearest_half, and top_bits with its inverse: a positive float's exponent and next three bits, as a
// number. There is no include guard: Highway compiles this once for each instruction set.

GPTQ_LANE_FUNCTION Lanes times_sigmoid(Lanes x, Lanes argument) {
  return x / (splat(1) + exponential(splat(0) - argument));
}

/// cap · tanh(x / cap)
GPTQ_LANE_FUNCTION Lanes capped(Lanes x, float cap) {
  return times_sigmoid(splat(2 * cap), x * splat(2 / cap)) - splat(cap);
}

/// x · Φ(x), with erfc from Abramowitz and Stegun 7.1.26, whose error is below 1.5e-7.
GPTQ_LANE_FUNCTION Lanes gelu(Lanes x) {
  const Lanes z = Abs(x) * splat(0.70710678F);
  const Lanes t = splat(1) / MulAdd(z, splat(0.3275911F), splat(1));
  Lanes series = MulAdd(t, splat(1.061405429F), splat(-1.453152027F));
  series = MulAdd(t, series, splat(1.421413741F));
  series = MulAdd(t, series, splat(-0.284496736F));
  series = MulAdd(t, series, splat(0.254829592F));
  const Lanes tail = splat(0.5F) * t * series * exponential(splat(0) - z * z);
  return x * IfThenElse(x < splat(0), tail, splat(1) - tail);
}

GPTQ_LANE_FUNCTION Lanes activation_of(Activation function, Lanes x) {
  if (function == Activation::silu) return times_sigmoid(x, x);
  if (function == Activation::gelu) return gelu(x);
  if (function == Activation::relu) return IfThenElse(x < splat(0), splat(0), x);
  if (function == Activation::squared_relu) return IfThenElse(x < splat(0), splat(0), x * x);
  if (function == Activation::sigmoid) return times_sigmoid(splat(1), x);
  // (1 + tanh u) / 2 is the sigmoid of 2u.
  return times_sigmoid(x, splat(1.59576912F) * MulAdd(splat(0.044715F) * x, x * x, x));
}

/// What a recurrence does at one position: the logarithm of its state's decay, and the factor on what it writes.
struct RecurrenceGates {
  float log_decay;
  float write;
};

GPTQ_LANE_FUNCTION RecurrenceGates gates_of(const RecurrenceBlock& item, Index position) {
  const float raw = *item.steps.at<float>(position) + *item.constants.at<float>(kStepBias);
  const float step = fmaxf(raw, 0) + log1pf(expf(-fabsf(raw)));
  return {-step * expf(*item.constants.at<float>(kLogRate)),
          item.strengths.empty() ? step : 1 / (1 + expf(-*item.strengths.at<float>(position)))};
}

/// The levels of one group: scale · (lowest, lowest + 1, ..., lowest + the top code).
struct Levels {
  Lanes scale;
  Lanes lowest;  ///< The zero point, negated.
};

GPTQ_LANE_FUNCTION Lanes within_levels(Lanes steps, Lanes lowest, Grid grid) {
  return Min(Max(steps, lowest), lowest + splat(static_cast<float>(grid.top())));
}

constexpr float kSmallestNormalE4m3 = 0x1p-6F;
constexpr float kTopBitsOverE4m3 = (127 - 7) * 8;  // the two exponents' biases

/// In units of the scale.
GPTQ_LANE_FUNCTION Lanes nearest_level(Lanes steps, Lanes lowest, Grid grid) {
  if (!grid.is_float()) return Round(within_levels(steps, lowest, grid));
  // Adding a number 2^20 times larger pushes out the bits that E4M3 lacks.
  const Lanes size = Min(Abs(steps), splat(kLargestE4m3));
  const Lanes magic = Max(size, splat(kSmallestNormalE4m3)) * splat(0x1p20F);
  const Lanes nearest = (size + magic) - magic;
  return IfThenElse(steps < splat(0), splat(0) - nearest, nearest);
}

GPTQ_LANE_FUNCTION Lanes code_of(Lanes level, Lanes lowest, Grid grid) {
  if (!grid.is_float()) return level - lowest;
  const Lanes size = Abs(level);
  return IfThenElse(size < splat(kSmallestNormalE4m3), size * splat(512), top_bits(size) - splat(kTopBitsOverE4m3)) +
         IfThenElse(level < splat(0), splat(128), splat(0));
}

GPTQ_LANE_FUNCTION Lanes level_of(Lanes code, Lanes lowest, Grid grid) {
  if (!grid.is_float()) return code + lowest;
  const Lanes rest = IfThenElse(code < splat(128), code, code - splat(128));
  const Lanes size = IfThenElse(rest < splat(8), rest * splat(0x1p-9F), from_top_bits(rest + splat(kTopBitsOverE4m3)));
  return IfThenElse(code < splat(128), size, splat(0) - size);
}

/// The scale at which the levels just reach from `low` to `high`, which have zero between them.
GPTQ_LANE_FUNCTION Lanes spanning_scale(Lanes low, Lanes high, Grid grid) {
  const auto top = static_cast<float>(grid.top());
  if (grid.has_zero_points()) return (high - low) / splat(top);
  return Max(high, splat(0) - low) / splat(grid.reach());
}

/// For a token with these extremes, as compressed-tensors chooses them.
GPTQ_LANE_FUNCTION Levels token_levels(Lanes low, Lanes high, Grid grid) {
  const Lanes scale = Max(spanning_scale(low, high, grid), splat(1e-30F));
  return {scale, grid.has_zero_points() ? Round(low / scale) : splat(static_cast<float>(-grid.middle()))};
}

/// What is not finite stays so, for the checks that come later.
GPTQ_LANE_FUNCTION Lanes rounded_input(Lanes x, Lanes channel_scale, Levels levels, Grid grid) {
  const Lanes rounded =
      nearest_level(x * channel_scale / levels.scale, levels.lowest, grid) * levels.scale / channel_scale;
  return IfThenElse(Abs(x) < splat(INFINITY), rounded, x);
}

GPTQ_LANE_FUNCTION Lanes magnitude_bin(Lanes x) {
  const Lanes bin = top_bits(Abs(x)) - splat((127 + kLowestOctave) * kBinsPerOctave);
  return Min(Max(bin, splat(0)), splat(kMagnitudeBins - 1));
}

/// Levels a scale apart, around `centre` as far as the grid allows. Loaders disagree on a zero point of 0.
GPTQ_LANE_FUNCTION Levels levels_around(Lanes centre, Lanes scale, Grid grid) {
  if (!grid.has_zero_points()) return {scale, splat(static_cast<float>(-grid.middle()))};
  const auto top = static_cast<float>(grid.top());
  return {scale, splat(0) - Min(Max(Round(splat(top / 2) - centre / scale), splat(1)), splat(top))};
}

/// The levels for one group. `weight_at(i)` gives a member divided by its channel scale, and `cost_at(row, i)` its
/// CostRow.
template <class WeightAt, class CostAt>
GPTQ_LANE_FUNCTION Levels choose_levels(Grid grid, ScaleAim aim, Index members, WeightAt weight_at, CostAt cost_at) {
  constexpr int kCandidates = 24;
  constexpr int kTogether = 6;  // candidates that share a pass over the group, as registers allow
  constexpr float kSmallestHalf = 5.9604645e-8F;
  constexpr float kHighest = 1.07F;
  const float lowest = grid.bits < 3 ? 0.4F : grid.bits < 4 ? 0.55F : grid.bits < 8 ? 0.72F : 0.97F;
  const auto top = static_cast<float>(grid.top());

  Lanes low = splat(0);
  Lanes high = splat(0);
  float blurred = 0;
  for (Index i = 0; i < members; ++i) {
    low = Min(low, weight_at(i));
    high = Max(high, weight_at(i));
    blurred += cost_at(kBlurred, i) / 12;
  }
  const Lanes centre = (high + low) * splat(0.5F);
  Lanes full_range = spanning_scale(low, high, grid);
  // Where the zero point would be 0, it is 1, and the levels above it have to reach as far.
  if (grid.has_zero_points()) full_range = IfThenElse(low * splat(-2) < full_range, high / splat(top - 1), full_range);
  if (aim != ScaleAim::least_error) {
    full_range = Max(full_range, splat(kSmallestHalf));
    return levels_around(centre, aim == ScaleAim::full_range ? nearest_half(full_range) : full_range, grid);
  }

  Lanes best = splat(INFINITY);  // stays if no candidate fits f16
  Lanes least = splat(INFINITY);
  for (int first = 0; first < kCandidates; first += kTogether) {
    Levels levels[kTogether];
    Lanes inverse[kTogether];
    Lanes error[kTogether];  // in squared steps
    for (int c = 0; c < kTogether; ++c) {
      const float factor = lowest + (kHighest - lowest) * static_cast<float>(first + c) / (kCandidates - 1);
      levels[c] = levels_around(centre, nearest_half(Max(full_range * splat(factor), splat(kSmallestHalf))), grid);
      inverse[c] = splat(1) / levels[c].scale;
      error[c] = splat(blurred);
    }
    for (Index i = 0; i < members; ++i) {
      const Lanes weight = weight_at(i);
      const Lanes certain_cost = splat(cost_at(kCertain, i));
      const Lanes blurred_cost = splat(cost_at(kBlurred, i));
      for (int c = 0; c < kTogether; ++c) {
        const Lanes steps = weight * inverse[c];
        const Lanes reachable = within_levels(steps, levels[c].lowest, grid);
        const Lanes miss = steps - Round(reachable);
        const Lanes excess = steps - reachable;
        error[c] = MulAdd(miss * certain_cost, miss, MulAdd(excess * blurred_cost, excess, error[c]));
      }
    }
    for (int c = 0; c < kTogether; ++c) {
      const Lanes cost = error[c] * levels[c].scale * levels[c].scale;
      const auto better = cost < least;
      best = IfThenElse(better, levels[c].scale, best);
      least = IfThenElse(better, cost, least);
    }
  }
  return levels_around(centre, best, grid);
}

/// Calls `set_kept(i, 0)` for exactly the `count` members of the least `saliency_at(i)`, and with 1 for the others.
template <class SaliencyAt, class SetKept>
GPTQ_LANE_FUNCTION void prune_least(Lanes count, Index members, SaliencyAt saliency_at, SetKept set_kept) {
  constexpr int kHalvings = 24;
  Lanes low = splat(0);
  Lanes high = splat(0);
  for (Index i = 0; i < members; ++i) high = Max(high, saliency_at(i));
  Lanes spare = count;  // beyond those under `low`
  for (int halving = 0; halving < kHalvings; ++halving) {
    const Lanes middle = (low + high) * splat(0.5F);
    Lanes left = count;
    for (Index i = 0; i < members; ++i) left = left - IfThenElse(saliency_at(i) < middle, splat(1), splat(0));
    const auto too_many = left < splat(0);
    high = IfThenElse(too_many, middle, high);
    low = IfThenElse(too_many, low, middle);
    spare = IfThenElse(too_many, spare, left);
  }
  for (Index i = 0; i < members; ++i) {
    const Lanes saliency = saliency_at(i);
    const Lanes tied = IfThenElse(high < saliency, splat(0), Min(spare, splat(1)));
    set_kept(i, IfThenElse(saliency < low, splat(0), splat(1) - tied));
    spare = IfThenElse(saliency < low, spare, spare - tied);
  }
}

struct Rounded {
  Lanes code;
  Lanes error;  ///< Of the original weight, not of the corrected one.
};

/// One step of the sweep. `kept` is as in Pruning.
GPTQ_LANE_FUNCTION Rounded round_weight(Lanes weight, Lanes correction, Lanes kept, Levels levels, Grid grid) {
  const Lanes level = nearest_level((weight + correction) * kept / levels.scale, levels.lowest, grid);
  return {code_of(level, levels.lowest, grid), weight - level * levels.scale};
}
