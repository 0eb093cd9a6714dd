#pragma once

#include <functional>

#include "worker/quantize/layer_loop.h"

namespace gptq {

/// Stages that get one width and one sparsity: a dense one, or all the experts of a layer, which servers stack.
struct Unit {
  Index layer = 0;
  Range stages;
  Index weights = 0;
};

std::vector<Unit> units_of(const Architecture& model);

/// The samples of a survey: some to calibrate on, and copies of one short probe.
struct SensitivitySamples {
  SensitivitySamples(const QuantizeJob& job, int ranks);

  /// They refer to these samples.
  [[nodiscard]] StreamSpecs streams(const Recipe& recipe) const;

  Samples calibration;
  Samples probes;     ///< One for each unit,
  Samples untouched;  ///< and one for each rank.
};

struct SensitivityLinks {
  WeightFeed& feed;  ///< From the first layer on.
  ActivationCheckpoints& activation_checkpoints;
  Index first_layer = 0;
  std::function<void()> after_layer = [] {};
};

/// Collective: for each unit, the KL that giving it alone its form in the job causes at the model's output.
/// All are measured in one pass, as each has its own copy of the probe.
std::vector<double> measure_sensitivities(Worker worker, const QuantizeJob& job, const SensitivitySamples& samples,
                                          const Placement& placement, const SensitivityLinks& links);

}  // namespace gptq
