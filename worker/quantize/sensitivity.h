#pragma once

#include <functional>

#include "worker/quantize/layer_loop.h"

namespace gptq {

/// Stages that get one width and one sparsity: a dense one, a shared expert's, or those of all a layer's routed
/// experts.
struct Unit {
  Index layer = 0;
  Range stages;
  Index weights = 0;
};

std::vector<Unit> units_of(const Architecture& model);

/// The samples of a sensitivity pass: some to calibrate on, and copies of one short *probe* text.
struct SensitivitySamples {
  SensitivitySamples(const QuantizeJob& job, int ranks);

  /// The streams refer to these samples, which must outlive them.
  [[nodiscard]] StreamSpecs streams(const Recipe& recipe) const;

  Samples calibration;
  Samples probes;     ///< One copy for each unit, which sees only that unit quantized.
  Samples untouched;  ///< One copy for each rank, which sees nothing quantized.
};

struct SensitivityLinks {
  WeightFeed& feed;  ///< The original model, from `first_layer` on.
  ActivationCheckpoints& activation_checkpoints;
  Index first_layer = 0;
  std::function<void()> after_layer = [] {};
};

/// Collective: for each unit, the KL at the model's output when that unit alone is quantized as the job's layout says.
/// All are measured in one pass, as each has its own copy of the probe.
std::vector<double> measure_sensitivities(Worker worker, const QuantizeJob& job, const SensitivitySamples& samples,
                                          const Placement& placement, const SensitivityLinks& links);

}  // namespace gptq
