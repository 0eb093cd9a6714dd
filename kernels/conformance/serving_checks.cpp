// What a server does with a quantized linear: it rounds the inputs, and multiplies by the weights as they are stored.

#include <algorithm>
#include <cmath>

#include "kernels/conformance/reference.h"
#include "kernels/core/error.h"

namespace gptq::conformance {
namespace {

void check_dense_product(Backend& backend) {
  Fixture fixture(backend);
  for (const DType type : {DType::f32, DType::f16, DType::bf16}) {
    for (const Index inputs : {7, 200}) {
      const Dense x = fixture.normal(2, inputs);
      const Dense weights = fixture.normal(37, inputs, type);
      const DeviceView y = fixture.blank(2, 37, DType::f32, 3);
      backend.multiply_thin({.x = fixture.put(x, DType::f32, 1), .dense = fixture.put(weights, type), .y = y});
      fixture.expect(
          y,
          {2, 37, [&](Index i, Index n) { return sum_over(inputs, [&](Index k) { return x(i, k) * weights(n, k); }); }},
          1e-4, fmt::format("product with {} weights", name_of(type)));
    }
  }
}

Dense in_strips(const Dense& matrix) {
  return {ceil_div(matrix.cols, kStrip) * matrix.rows, kStrip, [&](Index row, Index lane) {
            const Index output = row / matrix.rows * kStrip + lane;
            return output < matrix.cols ? matrix(row % matrix.rows, output) : 0;
          }};
}

void check_packed_product_on(Backend& backend, Grid grid, Index inputs) {
  constexpr Index kOutputs = 40;
  Fixture fixture(backend);
  const Dense x = fixture.normal(2, inputs);
  const Dense before = fixture.normal(2, kOutputs);
  const Dense codes = fixture.integers(inputs, kOutputs, 0, grid.top());
  const Dense scales = fixture.normal(grid.groups(inputs), kOutputs, DType::f16, 1.0 / grid.top());
  const Dense zeros = fixture.integers(scales.rows, kOutputs, 0, grid.top());
  const Dense groups = fixture.integers(1, inputs, 0, static_cast<int>(scales.rows) - 1);
  const DeviceView y = fixture.put(before, DType::f32, 3);
  backend.multiply_thin({.x = fixture.put(x),
                         .strips = {fixture.put(in_strips(packed_bits(codes, grid.bits)), DType::i32),
                                    fixture.put(in_strips(scales), DType::f16),
                                    grid.has_zero_points() ? fixture.put(in_strips(zeros), DType::f16) : DeviceView{},
                                    grid.is_desc_act() ? fixture.put(groups, DType::i32) : DeviceView{}},
                         .grid = grid,
                         .y = y,
                         .update = Update::add});
  const auto weight = [&](Index k, Index n) {
    const Index group = grid.is_desc_act() ? static_cast<Index>(groups(0, k)) : k / grid.group_length(inputs);
    return scales(group, n) * level_of(codes(k, n), grid.has_zero_points() ? zeros(group, n) : grid.middle(), grid);
  };
  fixture.expect(y,
                 {2, kOutputs,
                  [&](Index i, Index n) {
                    return before(i, n) + sum_over(inputs, [&](Index k) { return x(i, k) * weight(k, n); });
                  }},
                 1e-4, fmt::format("product with {}-bit codes", grid.bits));
}

void check_packed_product(Backend& backend) {
  for (const Grid grid : {Grid{2, 32},
                          {3, 64, Offset::zero_point},
                          {4, 64},
                          {8, kPerRow, Offset::zero_point},
                          {3, 32, Offset::zero_point, Grouping::desc_act},
                          {8, kPerRow, Offset::middle, Grouping::neighbours, Element::e4m3}})
    check_packed_product_on(backend, grid, 576);
  check_packed_product_on(backend, {4, 8}, 40);
}

void check_rounding_to(Backend& backend, InputGrid inputs, DType type) {
  constexpr Index kWidth = 301;
  const Grid grid = Grid::of(inputs);
  Fixture fixture(backend);
  Dense x = fixture.normal(3, kWidth, type);
  for (Index j = 0; j < kWidth; ++j) x(2, j) = 0;
  const Dense channel_scales = fixture.integers(1, kWidth, 1, 3);
  const Dense stored(1, kInputLevels, [&](Index /*row*/, Index which) {
    return which == kInputScale ? std::ldexp(9, -inputs.bits) : inputs.has_zero_points() ? 3 : grid.middle();
  });
  const DeviceView y = fixture.blank(3, kWidth, DType::f32, 2);
  backend.round_inputs({inputs, fixture.put(stored), fixture.put(channel_scales), fixture.put(x, type), y});
  Dense wanted = fixture.get(y);
  for (Index i = 0; i < x.rows; ++i) {
    double low = -1e-30;
    double high = 1e-30;
    for (Index j = 0; j < kWidth; ++j) {
      low = std::min(low, x(i, j) * channel_scales(0, j));
      high = std::max(high, x(i, j) * channel_scales(0, j));
    }
    const double span = inputs.has_zero_points() ? (high - low) / grid.top()
                                                 : std::max(high, -low) / (inputs.is_float() ? 448 : grid.top() / 2.0);
    const double scale = inputs.per_token ? span : stored(0, kInputScale);
    const double zero =
        inputs.per_token && inputs.has_zero_points() ? -std::nearbyint(low / scale) : stored(0, kInputZero);
    for (Index j = 0; j < kWidth; ++j) {
      const double unit = scale / channel_scales(0, j);
      wanted(i, j) = unit * accepted_level(wanted(i, j) / unit, x(i, j) / unit, zero, grid);
    }
  }
  fixture.expect(y, wanted, 1e-5, fmt::format("{}-bit input", inputs.bits));
}

void check_round_inputs(Backend& backend) {
  for (const InputGrid grid : {InputGrid{8},
                               {4, true, Offset::zero_point},
                               {8, true, Offset::middle, Element::e4m3},
                               {4, false},
                               {8, false, Offset::zero_point},
                               {8, false, Offset::middle, Element::e4m3}})
    check_rounding_to(backend, grid, Fixture(backend).compute_types().back());
}

void check_count_magnitudes(Backend& backend) {
  Fixture fixture(backend);
  Dense x = fixture.normal(50, 70, DType::bf16, 3);
  x(0, 0) = 0;
  x(0, 1) = -0x1p30;
  Dense wanted = fixture.integers(70, kMagnitudeBins, 0, 2);
  const DeviceView counts = fixture.put(wanted);
  backend.count_magnitudes(fixture.put(x, DType::bf16, 5), counts);
  for (Index i = 0; i < x.rows * x.cols; ++i) {
    const double size = std::max(std::abs(x(0, i)), 1e-30);
    const int octave = std::ilogb(size);
    const auto bin = static_cast<int>((octave - kLowestOctave + std::ldexp(size, -octave) - 1) * kBinsPerOctave);
    ++wanted(i % x.cols, std::clamp(bin, 0, kMagnitudeBins - 1));
  }
  fixture.expect(counts, wanted, 0, "count");
}

}  // namespace

std::vector<Check> serving_checks() {
  return {{"multiply_thin_dense", check_dense_product},
          {"multiply_thin_packed", check_packed_product},
          {"round_inputs", check_round_inputs},
          {"count_magnitudes", check_count_magnitudes}};
}

}  // namespace gptq::conformance
