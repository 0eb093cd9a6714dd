// The operations of the GPTQ solve.

#include <cmath>

#include "kernels/conformance/reference.h"
#include "kernels/error.h"

namespace gptq::conformance {
namespace {

double level_of(double steps, int bits) {
  return std::clamp(std::nearbyint(steps), -std::ldexp(1, bits - 1), std::ldexp(1, bits - 1) - 1);
}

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
  const DeviceView block = fixture.blank(30, 20, DType::f32, 5);
  backend.gather_block({fixture.put(upper), fixture.put(order, DType::i32), fixture.put(diagonal)}, 10, 7, block);
  fixture.expect(block,
                 {30, 20,
                  [&](Index i, Index j) {
                    const auto a = static_cast<Index>(order(0, 10 + i));
                    const auto b = static_cast<Index>(order(0, 7 + j));
                    return a == b ? diagonal(0, 10 + i) : upper(std::min(a, b), std::max(a, b));
                  }},
                 0, "reordered block");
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
  fixture.expect(tile, {kSide, kSide, [&](Index i, Index j) { return j > i ? NAN : factor(i, j); }}, 1e-5,
                 "Cholesky factor");
  fixture.expect(below, solved, 1e-5, "solved panel");

  square(41, 41) = -1;
  const DeviceView indefinite = fixture.put(square);
  backend.factor_panel(indefinite, {});
  const Dense result = fixture.get(indefinite);
  if (!std::isnan(sum_over(kSide, [&](Index i) { return result(i, i); })))
    throw Error("an indefinite tile was not marked");
}

/// Near ties may fall either way in fp32, so a scale is judged by its error.
void check_scales_on(Backend& backend, Grid grid) {
  constexpr Index kInputs = 96;
  Fixture fixture(backend);
  const Dense noise = fixture.normal(kInputs, 128, DType::f32, 0.02);
  // The first three outputs are all zero, too small for f16 and too large for it.
  const Dense weights(kInputs, 128, [&](Index i, Index n) {
    return noise(i, n) * (n == 0 ? 0 : n == 1 ? 0x1p-30 : n == 2 ? 0x1p40 : 1);
  });
  const Dense position = fixture.permutation(kInputs);
  const Dense pivots = fixture.integers(1, kInputs, 1, 9);
  const DeviceView scales = fixture.blank(grid.groups(kInputs), 128);
  backend.choose_scales({grid, fixture.put(weights), fixture.put(position, DType::i32), fixture.put(pivots), scales});

  const Dense found = fixture.get(scales);
  const Index members = grid.group_length(kInputs);
  const Dense wanted(found.rows, 128, [&](Index group, Index n) -> double {
    if (n < 3) return n < 2 ? 0x1p-24 : INFINITY;
    const auto row = [&](Index i) { return static_cast<Index>(position(0, group * members + i)); };
    const auto error = [&](double scale) {
      return sum_over(members, [&](Index i) {
        return std::pow(
            pivots(0, row(i)) * (weights(row(i), n) - scale * level_of(weights(row(i), n) / scale, grid.bits)), 2);
      });
    };
    double largest = 0;
    for (Index i = 0; i < members; ++i) largest = std::max(largest, std::abs(weights(row(i), n)));
    double best = 0;
    for (int c = 0; c < 24; ++c) {
      const double scale =
          as_half(std::lerp(grid.bits < 4 ? 0.55 : 0.72, 1.07, c / 23.0) * largest / (grid.zero_point() - 0.5));
      if (c == 0 || error(scale) < error(best)) best = scale;
    }
    return error(found(group, n)) <= error(best) * 1.01 ? as_half(found(group, n)) : best;
  });
  fixture.expect(scales, wanted, 0, fmt::format("{}-bit scale", grid.bits));
}

void check_choose_scales(Backend& backend) {
  for (const Grid grid : {Grid{2, 32}, {3, kPerRow}, {4, 32}, {8, 48}}) check_scales_on(backend, grid);
}

/// Each code is judged given the codes that the device chose before it, so one near tie cannot spoil the rest.
void check_sweep_of(Backend& backend, Index steps, Grid grid) {
  Fixture fixture(backend);
  const Dense weights = fixture.normal(steps, 128);
  const Dense feedback = fixture.normal(steps, 128, DType::f32, 0.3);
  const Dense factor = random_factor(fixture, steps);
  const Dense order = fixture.permutation(96);
  const Dense sizes = fixture.integers(grid.groups(96), 128, 16, 31);
  const Dense scales(sizes.rows, 128,
                     [&](Index group, Index n) { return std::ldexp(sizes(group, n), -2 - grid.bits); });
  const Sweep block{grid,
                    fixture.put(weights),
                    fixture.put(feedback),
                    fixture.put(factor, DType::f32, 3),
                    fixture.put(order, DType::i32).col_block({0, steps}),
                    fixture.put(scales),
                    fixture.blank(96, 128, DType::u8)};
  Dense codes = fixture.get(block.codes);
  backend.sweep(block);

  const Dense found = fixture.get(block.codes);
  Dense errors = weights;
  for (Index n = 0; n < 128; ++n) {
    for (Index j = steps - 1; j >= 0; --j) {
      const auto input = static_cast<Index>(order(0, j));
      const double scale = scales(input / grid.group_length(96), n);
      const double passed_on =
          feedback(j, n) + sum_over(steps, [&](Index i) { return i > j ? errors(i, n) * factor(i, j) : 0; });
      const double target = (weights(j, n) + passed_on / factor(j, j)) / scale;
      const double level = std::clamp(found(input, n) - grid.zero_point(), level_of(target - 1e-3, grid.bits),
                                      level_of(target + 1e-3, grid.bits));
      codes(input, n) = level + grid.zero_point();
      errors(j, n) -= level * scale;
    }
  }
  fixture.expect(block.codes, codes, 0, "code");
  fixture.expect(block.weights, errors, 1e-6, "rounding error");
}

void check_sweep(Backend& backend) {
  check_sweep_of(backend, kSweepBlock, {4, 32});
  check_sweep_of(backend, 37, {3, kPerRow});
  check_sweep_of(backend, 1, {8, 32});
}

/// One bit at a time.
Dense packed_bits(const Dense& codes, int bits) {
  return {codes.rows * bits / 32, codes.cols, [&](Index word, Index n) {
            std::uint32_t value = 0;
            for (Index bit = word * 32; bit < word * 32 + 32; ++bit) {
              value |= (static_cast<std::uint32_t>(codes(bit / bits, n)) >> (bit % bits) & 1U) << (bit % 32);
            }
            return static_cast<std::int32_t>(value);
          }};
}

void check_pack_and_dequantize(Backend& backend) {
  Fixture fixture(backend);
  for (const Grid grid : {Grid{2, 32}, {3, 32}, {4, kPerRow}, {8, 48}}) {
    const Dense codes = fixture.integers(96, 37, 0, (1 << grid.bits) - 1);
    const Dense scales = fixture.normal(grid.groups(96), 37, DType::f16);
    const DeviceView words = fixture.blank(grid.words(96), 37, DType::i32, 2);
    backend.pack(fixture.put(codes, DType::u8, 27), grid.bits, words);
    fixture.expect(words, packed_bits(codes, grid.bits), 0, fmt::format("{}-bit word", grid.bits));
    for (const DType type : fixture.compute_types()) {
      const DeviceView weights = fixture.blank(96, 37, type);
      backend.dequantize({words, fixture.put(scales, DType::f16)}, grid, weights);
      fixture.expect(
          weights,
          {96, 37,
           [&](Index k, Index n) { return (codes(k, n) - grid.zero_point()) * scales(k / grid.group_length(96), n); }},
          0, "dequantized weight");
    }
  }
}

}  // namespace

std::vector<Check> solver_checks() {
  return {{"gather_block", check_gather_block},
          {"factor_panel", check_factor_panel},
          {"choose_scales", check_choose_scales},
          {"sweep", check_sweep},
          {"pack_and_dequantize", check_pack_and_dequantize}};
}

}  // namespace gptq::conformance
