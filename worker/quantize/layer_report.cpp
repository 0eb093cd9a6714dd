#include "worker/quantize/layer_report.h"

#include <cmath>

namespace gptq {

void LayerReport::add(const DeviceStage& result, const Outcome& outcome) {
  const Stage& stage = result.stage;
  for (std::size_t i = 0; i < stage.linears.size(); ++i) {
    OrderedJson module{{"name", stage.linears[i].name},
                       {"bits", result.layout.grid ? OrderedJson(result.layout.grid->bits) : OrderedJson()},
                       {"error", outcome.errors[i].rounded},
                       {"plain_rounding_error", outcome.errors[i].plain},
                       {"damping", std::round(outcome.damping * 1e9) / 1e9},
                       {"seconds", outcome.seconds * static_cast<double>(stage.linears[i].outputs) /
                                       static_cast<double>(stage.outputs())}};
    if (outcome.tokens) module["tokens"] = *outcome.tokens;
    modules_.emplace(stage.index, module);
  }
}

OrderedJson LayerReport::json() const {
  OrderedJson report;
  for (const auto& [index, module] : modules_) report["modules"].push_back(module);
  double seconds = 0;
  for (std::size_t phase = 0; phase < kPhases; ++phase) {
    report["phases"][kPhaseNames[phase]] = meter_.totals()[phase] - before_[phase];
    seconds += meter_.totals()[phase] - before_[phase];
  }
  report["seconds"] = seconds;
  if (overflows_) report["exceeds_float16"] = true;
  return report;
}

}  // namespace gptq
