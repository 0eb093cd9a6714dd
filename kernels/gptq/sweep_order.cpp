#include "kernels/gptq/sweep_order.h"

#include <cmath>
#include <numbers>
#include <numeric>

namespace gptq {
namespace {

/// Feedback moves a weight before it is rounded, by about √(Σ_{i>j} L_ij² / 12) / L_jj levels. The further it moves,
/// the less it helps that a scale puts a level near where it was: this is what is left of the error's first harmonic.
float certainty(float pivot, float column_square) {
  const float variance = std::max(0.0F, column_square / (pivot * pivot) - 1) / 12;
  return std::exp(-2 * std::numbers::pi_v<float> * std::numbers::pi_v<float> * variance);
}

}  // namespace

SweepOrder::SweepOrder(Backend& backend, const Factor* factor, Grid grid, Index inputs,
                       std::span<const float> input_scales, bool scales_wait)
    : group_of_row(inputs) {
  using Indices = std::vector<std::int32_t>;
  Indices input_of(inputs);
  std::ranges::iota(input_of, 0);
  if (factor != nullptr) input_of = factor->order();
  const std::vector<float> ones(inputs, 1);
  const std::vector<float> pivot_of_row = factor != nullptr ? factor->pivots() : ones;
  const std::vector<float> column_squares =
      factor != nullptr ? factor->column_squares(backend, scales_wait ? grid.group_size : inputs) : ones;
  const float largest = std::ranges::max(pivot_of_row);  // costs are relative to it, so that their sums stay in range

  Indices group_of_input(inputs);
  Indices rows(inputs);
  std::vector<float> scale_of_row(inputs);
  std::vector<float> all_costs(kCostRows * inputs);
  const HostView cost = view_of(all_costs).reshaped(kCostRows, inputs);
  for (std::int32_t row = 0; row < inputs; ++row) {
    const Index input = input_of[row];
    const Index group = (grid.is_desc_act() ? inputs - 1 - row : input) / grid.group_length(inputs);
    const Index place = scales_wait ? row : grid.is_desc_act() ? inputs - 1 - row : input;
    const float scale = input_scales.empty() ? 1 : input_scales[input];
    const float weight = std::pow(scale * pivot_of_row[row] / largest, 2.0F);
    rows[place] = row;
    group_of_row[row] = group_of_input[input] = static_cast<std::int32_t>(group);
    scale_of_row[row] = scale;
    *cost.at<float>(kInverseChannelScale, place) = 1 / scale;
    *cost.at<float>(kCertain, place) = weight * certainty(pivot_of_row[row], column_squares[row]);
    *cost.at<float>(kBlurred, place) = weight - *cost.at<float>(kCertain, place);
  }
  order = backend.copy_of(view_of(input_of));
  groups = backend.copy_of(view_of(group_of_row));
  channel_scales = backend.copy_of(view_of(scale_of_row));
  pivots = backend.copy_of(view_of(pivot_of_row));
  members = backend.copy_of(view_of(rows));
  costs = backend.copy_of(cost);
  groups_by_input = backend.copy_of(view_of(group_of_input));
}

}  // namespace gptq
