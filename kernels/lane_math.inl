// The arithmetic on single elements that both back ends share. `Lanes` is a SIMD vector on the CPU and one float on a
// GPU. The including file defines it, GPTQ_LANE_FUNCTION, and on it: splat, Abs, Min, Max, Round, MulAdd, IfThenElse,
// exponential and nearest_half. There is no include guard: Highway compiles this once for each instruction set.

GPTQ_LANE_FUNCTION Lanes times_sigmoid(Lanes x, Lanes argument) {
  return x / (splat(1) + exponential(splat(0) - argument));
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
  // (1 + tanh u) / 2 is the sigmoid of 2u.
  return times_sigmoid(x, splat(1.59576912F) * MulAdd(splat(0.044715F) * x, x * x, x));
}

/// The code nearest to `steps`, less the zero point.
GPTQ_LANE_FUNCTION Lanes nearest_level(Lanes steps, Grid grid) {
  const auto zero_point = static_cast<float>(grid.zero_point());
  return Min(Max(Round(steps), splat(-zero_point)), splat(zero_point - 1));
}

/// The best scale for one group. Candidates are rounded to f16 first, so what is measured is what will be stored.
/// `weight_at(i)` and `pivot_at(i)` give the group's members.
template <class WeightAt, class PivotAt>
GPTQ_LANE_FUNCTION Lanes best_scale(Grid grid, Index members, WeightAt weight_at, PivotAt pivot_at) {
  constexpr int kCandidates = 24;
  constexpr int kTogether = 8;  // candidates that share a pass over the group, as registers allow
  constexpr float kSmallestHalf = 5.9604645e-8F;
  constexpr float kHighest = 1.07F;
  const float lowest = grid.bits < 4 ? 0.55F : 0.72F;

  Lanes largest = splat(0);
  for (Index i = 0; i < members; ++i) largest = Max(largest, Abs(weight_at(i)));
  const Lanes full_range = largest / splat(static_cast<float>(grid.zero_point()) - 0.5F);

  Lanes best = splat(INFINITY);  // stays if no candidate fits f16
  Lanes least = splat(INFINITY);
  for (int first = 0; first < kCandidates; first += kTogether) {
    Lanes scale[kTogether];
    Lanes inverse[kTogether];
    Lanes error[kTogether];
    for (int c = 0; c < kTogether; ++c) {
      const float factor = lowest + (kHighest - lowest) * static_cast<float>(first + c) / (kCandidates - 1);
      scale[c] = nearest_half(Max(full_range * splat(factor), splat(kSmallestHalf)));
      inverse[c] = splat(1) / scale[c];
      error[c] = splat(0);
    }
    for (Index i = 0; i < members; ++i) {
      const Lanes weight = weight_at(i);
      const Lanes pivot = splat(pivot_at(i));
      for (int c = 0; c < kTogether; ++c) {
        const Lanes miss = (weight - nearest_level(weight * inverse[c], grid) * scale[c]) * pivot;
        error[c] = MulAdd(miss, miss, error[c]);
      }
    }
    for (int c = 0; c < kTogether; ++c) {
      const auto better = error[c] < least;
      best = IfThenElse(better, scale[c], best);
      least = IfThenElse(better, error[c], least);
    }
  }
  return best;
}

struct Rounded {
  Lanes code;
  Lanes error;  ///< Of the original weight, not of the corrected one.
};

/// One step of the sweep.
GPTQ_LANE_FUNCTION Rounded round_weight(Lanes weight, Lanes feedback, float pivot, Lanes scale, Grid grid) {
  const Lanes level = nearest_level(MulAdd(feedback, splat(1 / pivot), weight) / scale, grid);
  return {level + splat(static_cast<float>(grid.zero_point())), weight - level * scale};
}
