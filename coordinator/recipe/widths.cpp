#include "coordinator/recipe/widths.h"

#include <map>
#include <ranges>

#include "kernels/core/error.h"
#include "worker/quantize/sensitivity.h"

namespace gptq {
namespace {

/// How the squared error of rounding Gaussian weights falls with the width.
double relative_loss(int bits) {
  static const std::map<int, double> losses{{2, 0.12}, {3, 0.033}, {4, 0.0085}, {8, 0.00003}};
  return losses.at(bits);
}

struct Widening {
  std::span<std::optional<Grid>> grids;
  int from;
  int to;
  Index cost;  ///< The bits that the widening adds to the model.
  double gain_per_bit;
};

}  // namespace

QuantizationLayout share_bits(QuantizationLayout layout, const Architecture& model, const std::vector<double>& losses,
                              const RuledBits& settled, double target) {
  std::vector<Widening> widenings;
  double spare = 0;
  const std::vector<Unit> units = units_of(model);
  for (const auto [i, unit] : std::views::enumerate(units)) {
    const auto grids = std::span(layout.grids[unit.layer]).subspan(unit.stages.begin, unit.stages.size());
    if (!grids[0]) continue;
    if (!settled[unit.layer][unit.stages.begin]) {
      const double size = (losses.empty() ? 1 : std::max(losses[i], 1e-12)) / relative_loss(grids[0].value().bits);
      for (const auto& [from, to] : {std::pair{2, 3}, {3, 4}, {4, 8}}) {
        const Index cost = (to - from) * unit.weights;
        widenings.push_back(
            {grids, from, to, cost, size * (relative_loss(from) - relative_loss(to)) / static_cast<double>(cost)});
      }
      for (auto& grid : grids) grid.value().bits = 2;
    }
    spare += (target - grids[0].value().bits) * static_cast<double>(unit.weights);
  }
  if (spare < 0)
    throw InputError("--target-bits {} is out of reach: with --override, the least is {:.2f}", target,
                     layout.mean_bits(model));

  std::ranges::stable_sort(widenings, std::greater(), &Widening::gain_per_bit);
  for (const Widening& step : widenings) {
    if (step.grids[0].value().bits != step.from || static_cast<double>(step.cost) > spare) continue;
    for (auto& grid : step.grids) grid.value().bits = step.to;
    spare -= static_cast<double>(step.cost);
  }
  return layout;
}

}  // namespace gptq
