#include "coordinator/recipe/sparsities.h"

#include <cmath>
#include <numbers>
#include <ranges>

#include "worker/quantize/sensitivity.h"

namespace gptq {
namespace {

/// A unit's loss grows as about this power of its odds: the weights pruned over those kept. Where one more pruned
/// weight costs as much in all units, their odds go as (weights / loss)^(1 / that power).
constexpr double kLossPower = 2;
/// The furthest that a unit's odds may be from the mean. A loss is measured at one sparsity, and says little of those
/// far from it.
constexpr double kWidestRatio = 4;

std::vector<double> relative_odds(const std::vector<Unit>& units, const std::vector<double>& losses) {
  std::vector<double> odds(units.size(), 1);
  std::vector<double> measured;
  for (auto [ratio, unit, loss] : std::views::zip(odds, units, losses)) {
    ratio = std::pow(static_cast<double>(unit.weights) / std::max(loss, 1e-12), 1 / kLossPower);
    if (loss > 0) measured.push_back(ratio);
  }
  std::ranges::sort(measured);
  const double median = measured.empty() ? odds.front() : measured[measured.size() / 2];
  for (double& ratio : odds) ratio = std::clamp(ratio / median, 1 / kWidestRatio, kWidestRatio);
  return odds;
}

}  // namespace

QuantizationLayout share_sparsity(QuantizationLayout layout, const Architecture& model,
                                  const std::vector<double>& losses, double target) {
  const std::vector<Unit> units = units_of(model);
  const std::vector<double> odds = relative_odds(units, losses);
  struct Size {
    Index inputs;
    Index outputs;
  };
  std::vector<std::vector<Size>> sizes(model.layers);
  for (const Stage& stage : model.all_stages()) sizes[stage.layer].push_back({stage.inputs, stage.outputs()});
  layout.sparsities.clear();
  for (const std::vector<Size>& layer : sizes) layout.sparsities.emplace_back(layer.size());
  // Returns how many weights too many are pruned.
  const auto prune_at = [&](double level) {
    double excess = 0;
    for (const auto [u, unit] : std::views::enumerate(units)) {
      const double share = 1 - 1 / (1 + level * odds[u]);
      // Units round up at different levels, so that the whole comes as close as one input of one of them.
      const double offset = std::fmod(static_cast<double>(u) * std::numbers::phi, 1);
      for (Index i = unit.stages.begin; i < unit.stages.end; ++i) {
        const Size size = sizes[unit.layer][i];
        const auto inputs = static_cast<double>(size.inputs);
        const double pruned = std::clamp(std::floor(share * inputs + offset), 1.0, std::max(1.0, inputs - 1));
        layout.sparsities[unit.layer][i] = {static_cast<Index>(pruned), size.inputs};
        if (layout.grids[unit.layer][i]) excess += (pruned - target * inputs) * static_cast<double>(size.outputs);
      }
    }
    return excess;
  };
  double low = 1e-6;
  double high = 1e6;
  for (int halving = 0; halving < 50; ++halving)
    (prune_at(std::sqrt(low * high)) < 0 ? low : high) = std::sqrt(low * high);
  prune_at(-prune_at(low) < prune_at(high) ? low : high);
  return layout;
}

}  // namespace gptq
