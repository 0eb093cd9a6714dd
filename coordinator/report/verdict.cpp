#include "coordinator/report/verdict.h"

#include <algorithm>

#include "coordinator/report/summary.h"
#include "kernels/core/error.h"

namespace gptq {
namespace {

/// GPTQ leaves about 0.6 of plain rounding's error, and with far too few tokens a little more than all of it.
constexpr double kMostTimesPlainRounding = 2;
/// A module that always gave zero would have this relative error, and so would an encoder.
constexpr double kErrorOfZeros = 1;
/// In nats a token. The perplexity is then some fifty times the original's.
constexpr double kMostDivergence = 4;

}  // namespace

// Each comparison is written so that a NaN fails it.
std::optional<std::string> why_broken(const Architecture& model, const QuantizationLayout& layout,
                                      const std::vector<OrderedJson>& layers) {
  Index modules = 0;
  Index bad = 0;
  for (Index layer = 0; layer < model.layers; ++layer) {
    // Plain rounding prunes nothing, so it is no measure for a layer that is pruned.
    const bool is_pruned =
        !layout.sparsities.empty() && std::ranges::any_of(layout.sparsities[layer], &Sparsity::pruned);
    for (const OrderedJson& module : layers[layer]["modules"]) {
      if (module["bits"].is_null()) continue;
      const double error = number_in(module["error"]);
      const double plain = number_in(module["plain_rounding_error"]);
      ++modules;
      bad += error < kErrorOfZeros && (is_pruned || error <= kMostTimesPlainRounding * plain) ? 0 : 1;
    }
  }
  if (2 * bad > modules)
    return fmt::format("{} of its {} modules are far worse than plain rounding would make them", bad, modules);

  const OrderedJson quality = layers.back().value("quality", OrderedJson());
  if (quality.contains("relative_error")) {
    if (const double error = number_in(quality["relative_error"]); !(error < kErrorOfZeros))
      return fmt::format("its outputs are off by {:.0f}%", 100 * error);
  } else if (quality.contains("kl")) {
    if (const double divergence = number_in(quality["kl"]); !(divergence < kMostDivergence))
      return fmt::format("its KL from the original is {:.3g}, and from {} on a model is of no use", divergence,
                         kMostDivergence);
  }
  return std::nullopt;
}

}  // namespace gptq
