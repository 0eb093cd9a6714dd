// The operations of the GPTQ solve.

#include <cmath>

#include "kernels/conformance/reference.h"
#include "kernels/core/error.h"

namespace gptq::conformance {
namespace {

double as_half(double positive) {
  const double step = std::ldexp(1.0, std::max(std::ilogb(positive), -14) - 10);
  return positive >= 65520 ? INFINITY : std::max(std::nearbyint(positive / step) * step, 0x1p-24);
}

Dense random_factor(Fixture& fixture, Index n) {
  const Dense noise = fixture.normal(n, n, DType::f32, 0.05);
  return {n, n, [&](Index i, Index j) {
            return i == j ? static_cast<float>(1 + 8 * std::abs(noise(i, j))) : j < i ? noise(i, j) : 0;
          }};
}

void check_gather_block(Backend& backend) {
  Fixture fixture(backend);
  const Dense upper = fixture.normal(40, 40);
  const Dense order = fixture.permutation(40);
  const Dense diagonal = fixture.normal(1, 40);
  for (const bool only_below : {false, true}) {
    const DeviceView block = fixture.blank(30, 20, DType::f32, 5);
    backend.gather_block({fixture.put(upper), fixture.put(order, DType::i32), fixture.put(diagonal), only_below}, 10, 7,
                         block);
    fixture.expect(block,
                   {30, 20,
                    [&](Index i, Index j) {
                      if (only_below && 7 + j >= 10 + i) return 0.0;
                      const auto a = static_cast<Index>(order(0, 10 + i));
                      const auto b = static_cast<Index>(order(0, 7 + j));
                      return a == b ? diagonal(0, 10 + i) : upper(std::min(a, b), std::max(a, b));
                    }},
                   0, "reordered block");
  }
}

void check_factor_panel(Backend& backend) {
  constexpr Index kSide = 70;
  Fixture fixture(backend);
  const Dense factor = random_factor(fixture, kSide);
  const Dense solved = fixture.normal(90, kSide);
  const auto times_transposed_factor = [&](const Dense& left) {
    return Dense(left.rows, kSide,
                 [&](Index i, Index j) { return sum_over(kSide, [&](Index k) { return left(i, k) * factor(j, k); }); });
  };
  Dense square = times_transposed_factor(factor);
  const DeviceView tile = fixture.put(square, DType::f32, 58);
  const DeviceView below = fixture.put(times_transposed_factor(solved));
  backend.factor_panel(tile, below);
  fixture.expect(tile, factor, 1e-5, "Cholesky factor");
  fixture.expect(below, solved, 1e-5, "solved panel");

  square(41, 41) = -1;
  const DeviceView indefinite = fixture.put(square);
  backend.factor_panel(indefinite, {});
  const Dense result = fixture.get(indefinite);
  if (!std::isnan(sum_over(kSide, [&](Index i) { return result(i, i); })))
    throw Error("an indefinite tile was not marked");
}

/// One group of one output, each weight divided by its channel scale.
struct Group {
  Grid grid;
  std::vector<double> weights;
  std::vector<double> certain;
  std::vector<double> blurred;

  [[nodiscard]] double low() const { return std::min(0.0, std::ranges::min(weights)); }
  [[nodiscard]] double high() const { return std::max(0.0, std::ranges::max(weights)); }

  [[nodiscard]] double full_range() const {
    if (!grid.has_zero_points()) return 2 * std::max(high(), -low()) / grid.top();
    const double scale = (high() - low()) / grid.top();
    return -2 * low() < scale ? high() / (grid.top() - 1) : scale;
  }

  [[nodiscard]] double zero(double scale) const {
    if (!grid.has_zero_points()) return grid.middle();
    return std::clamp<double>(std::nearbyint((grid.top() - (high() + low()) / scale) / 2), 1, grid.top());
  }

  [[nodiscard]] double cost(double scale) const {
    const double z = zero(scale);
    return scale * scale * sum_over(std::ssize(weights), [&](Index i) {
             const double channel_scales = weights[i] / scale;
             return certain[i] * std::pow(channel_scales - nearest_level(channel_scales, z, grid), 2) +
                    blurred[i] *
                        (1.0 / 12 + std::pow(channel_scales - std::clamp(channel_scales, -z, grid.top() - z), 2));
           });
  }

  /// Near ties may fall either way in fp32, so the scale that was found stands if it is as good.
  [[nodiscard]] double scale(ScaleAim aim, double found) const {
    if (aim == ScaleAim::exact_range) return std::abs(found / full_range() - 1) < 1e-6 ? found : full_range();
    if (aim == ScaleAim::full_range) return std::abs(found / full_range() - 1) < 5e-4 ? as_half(found) : full_range();
    const double lowest = std::array{0.4, 0.55, 0.72, 0.97}[std::min(grid.bits, 5) - 2];
    double best = 0;
    for (int c = 0; c < 24; ++c) {
      const double candidate = as_half(std::lerp(lowest, 1.07, c / 23.0) * full_range());
      if (c == 0 || cost(candidate) < cost(best)) best = candidate;
    }
    return cost(found) <= cost(best) * 1.01 ? as_half(found) : best;
  }
};

void check_scales_on(Backend& backend, Grid grid, ScaleAim aim) {
  constexpr Index kInputs = 96;
  constexpr Index kOutputs = 64;
  Fixture fixture(backend);
  const Dense noise = fixture.normal(kInputs, kOutputs, DType::f32, 0.02);
  // The first four outputs are all zero, too small for f16, too large for it, and all positive.
  const Dense weights(kInputs, kOutputs, [&](Index i, Index n) {
    return n == 3 ? std::abs(noise(i, n)) : noise(i, n) * (n == 0 ? 0 : n == 1 ? 0x1p-30 : n == 2 ? 0x1p40 : 1);
  });
  const Dense rows = fixture.permutation(kInputs);
  const Dense costs = fixture.integers(kCostRows, kInputs, 1, 4);
  const ScaleSearch search{grid,
                           aim,
                           fixture.put(weights),
                           fixture.put(rows, DType::i32),
                           fixture.put(costs, DType::f32, 3),
                           fixture.blank(grid.groups(kInputs), kOutputs),
                           fixture.blank(grid.groups(kInputs), kOutputs)};
  backend.choose_scales(search);

  Dense scales = fixture.get(search.scales);
  Dense zeros = scales;
  for (Index row = 0; row < scales.rows; ++row) {
    for (Index n = 0; n < kOutputs; ++n) {
      Group group{grid};
      for (Index i = row * grid.group_length(kInputs); i < (row + 1) * grid.group_length(kInputs); ++i) {
        group.weights.push_back(weights(static_cast<Index>(rows(0, i)), n) * costs(kInverseChannelScale, i));
        group.certain.push_back(costs(kCertain, i));
        group.blurred.push_back(costs(kBlurred, i));
      }
      const bool too_large = n == 2 && aim != ScaleAim::exact_range;
      scales(row, n) = n < 2 ? 0x1p-24 : too_large ? INFINITY : group.scale(aim, scales(row, n));
      zeros(row, n) = n < 3 ? NAN : group.zero(scales(row, n));
    }
  }
  fixture.expect(search.scales, scales, 0, fmt::format("{}-bit scale", grid.bits));
  if (grid.has_zero_points()) fixture.expect(search.zeros, zeros, 0, fmt::format("{}-bit zero point", grid.bits));
}

void check_choose_scales(Backend& backend) {
  for (const Grid grid :
       {Grid{2, 32, Offset::zero_point}, {3, kPerRow}, {4, 32}, {4, 48, Offset::zero_point}, {8, 48}}) {
    for (const ScaleAim aim : {ScaleAim::least_error, ScaleAim::full_range, ScaleAim::exact_range})
      check_scales_on(backend, grid, aim);
  }
}

/// Each code is judged given the codes that the device chose before it, so one near tie cannot spoil the rest.
void check_sweep_of(Backend& backend, Index rows, Grid grid, bool feeds_back, bool prunes = false) {
  Fixture fixture(backend);
  const Dense weights = fixture.normal(rows, 128);
  const Dense feedback = fixture.normal(rows, 128, DType::f32, 0.3);
  const Dense factor = random_factor(fixture, rows);
  const Dense order = fixture.permutation(96);
  const Dense groups = fixture.integers(1, rows, 0, 2);
  const Dense channel_scales = fixture.integers(1, rows, 1, 3);
  const Dense sizes = fixture.integers(3, 128, 16, 31);
  const Dense scales(3, 128, [&](Index group, Index n) { return std::ldexp(sizes(group, n), -3 - grid.bits); });
  const Dense zeros = fixture.integers(3, 128, 1, grid.top());
  const Dense kept = fixture.integers(rows, 128, 0, 1);
  const Sweep block{grid,
                    fixture.put(weights),
                    feeds_back ? fixture.put(feedback) : DeviceView{},
                    feeds_back ? fixture.put(factor, DType::f32, 3) : DeviceView{},
                    fixture.put(order, DType::i32).col_block({0, rows}),
                    fixture.put(groups, DType::i32),
                    fixture.put(channel_scales),
                    fixture.put(scales),
                    grid.has_zero_points() ? fixture.put(zeros) : DeviceView{},
                    fixture.blank(96, 128, DType::u8),
                    prunes ? fixture.put(kept) : DeviceView{}};
  Dense codes = fixture.get(block.codes);
  backend.sweep(block);

  const Dense found = fixture.get(block.codes);
  Dense errors = weights;
  for (Index n = 0; n < 128; ++n) {
    for (Index j = rows - 1; j >= 0; --j) {
      const auto input = static_cast<Index>(order(0, j));
      const auto group = static_cast<Index>(groups(0, j));
      const double scale = scales(group, n) * channel_scales(0, j);
      const double zero = grid.has_zero_points() ? zeros(group, n) : grid.middle();
      const double passed_on =
          feedback(j, n) + sum_over(rows, [&](Index i) { return i > j ? errors(i, n) * factor(i, j) : 0; });
      const double target = (weights(j, n) + (feeds_back ? passed_on / factor(j, j) : 0)) / scale;
      const double chosen = level_of(found(input, n), zero, grid);
      const double level = prunes && kept(j, n) == 0 ? 0 : accepted_level(chosen, target, zero, grid);
      codes(input, n) = level == chosen ? found(input, n) : -1;
      errors(j, n) -= level * scale;
    }
  }
  fixture.expect(block.codes, codes, 0, "code");
  fixture.expect(block.weights, errors, 1e-6, "rounding error");
}

void check_sweep(Backend& backend) {
  check_sweep_of(backend, kSweepBlock, {4, 32}, true);
  check_sweep_of(backend, 37, {3, 32, Offset::zero_point}, true);
  check_sweep_of(backend, 1, {8, 32}, true);
  check_sweep_of(backend, 90, {2, 32, Offset::zero_point}, false);
  check_sweep_of(backend, kSweepBlock, {4, 32, Offset::zero_point}, true, true);
  check_sweep_of(backend, 20, {8, 32, Offset::middle, Grouping::neighbours, Element::e4m3}, true);
  check_sweep_of(backend, 90, {8, 32, Offset::middle, Grouping::neighbours, Element::e4m3}, false, true);
}

/// Whole numbers, so that there are many ties. The earlier row then goes first.
void check_choose_pruned(Backend& backend) {
  Fixture fixture(backend);
  for (const auto& [run, count] : {std::pair<Index, Index>{4, 2}, {96, 81}, {32, Pruning::kAsBefore}}) {
    const Dense weights = fixture.integers(96, 128, -9, 9);
    const Dense pivots = fixture.integers(1, 96, 1, 4);
    const Dense before = fixture.integers(96, 128, 0, 1);
    const Pruning pruning{fixture.put(weights, DType::f32, 16), fixture.put(pivots), run, count, fixture.put(before)};
    backend.choose_pruned(pruning);
    const auto is_kept = [&](Index row, Index n) {
      const Index first = row - row % pruning.run;
      const auto key = [&](Index i) { return std::pair{std::abs(weights(i, n)) * pivots(0, i), i}; };
      const double rank = sum_over(pruning.run, [&](Index i) { return key(first + i) < key(row) ? 1 : 0; });
      const double were = sum_over(pruning.run, [&](Index i) { return 1 - before(first + i, n); });
      return rank < (pruning.count == Pruning::kAsBefore ? were : static_cast<double>(pruning.count)) ? 0 : 1;
    };
    fixture.expect(pruning.kept, {96, 128, is_kept}, 0, "mark of a kept weight");
  }
}

void check_pack_and_dequantize(Backend& backend, Index width) {
  Fixture fixture(backend);
  const Index outputs = width % 64;
  for (const Grid grid : {Grid{2, 32},
                          {3, 32, Offset::zero_point, Grouping::desc_act},
                          {4, kPerRow, Offset::zero_point},
                          {8, 48, Offset::middle, Grouping::desc_act},
                          {8, kPerRow, Offset::middle, Grouping::neighbours, Element::e4m3}}) {
    const Dense codes = fixture.integers(96, outputs, 0, (1 << grid.bits) - 1);
    const Dense scales = fixture.normal(grid.groups(96), outputs, DType::f16);
    const DeviceView words = fixture.blank(grid.words(96), outputs, DType::i32, 8);
    backend.pack(fixture.put(codes, DType::u8, 27), grid.bits, words);
    fixture.expect(words, packed_bits(codes, grid.bits), 0, fmt::format("{}-bit word", grid.bits));
    const Dense zeros = fixture.integers(scales.rows, outputs, 0, grid.top());
    const Dense groups = fixture.integers(1, 96, 0, static_cast<int>(scales.rows) - 1);
    const Dense channel_scales = fixture.integers(1, 96, 1, 3);
    const DevicePacked packed{words, fixture.put(scales, DType::f16),
                              grid.has_zero_points() ? fixture.put(zeros, DType::f16) : DeviceView{},
                              grid.is_desc_act() ? fixture.put(groups, DType::i32) : DeviceView{},
                              grid.is_desc_act() ? fixture.put(channel_scales) : DeviceView{}};
    const Dense wanted(96, outputs, [&](Index k, Index n) {
      const Index group = grid.is_desc_act() ? static_cast<Index>(groups(0, k)) : k / grid.group_length(96);
      return level_of(codes(k, n), grid.has_zero_points() ? zeros(group, n) : grid.middle(), grid) * scales(group, n) *
             (grid.is_desc_act() ? channel_scales(0, k) : 1);
    });
    for (const DType type : fixture.compute_types()) {
      const DeviceView weights = fixture.blank(96, outputs, type);
      backend.dequantize(packed, grid, weights);
      fixture.expect(weights, wanted, 0x1p-25, "dequantized weight");  // the rounding of a subnormal float16
    }
  }
}

}  // namespace

std::vector<Check> solver_checks() {
  return {{"gather_block", check_gather_block},
          {"factor_panel", check_factor_panel},
          {"choose_scales", check_choose_scales},
          {"choose_pruned", check_choose_pruned},
          {"sweep", check_sweep},
          {"pack_and_dequantize", on_both_widths<check_pack_and_dequantize>}};
}

}  // namespace gptq::conformance
