#pragma once

#include <functional>

#include "worker/quantize.h"

namespace gptq {

/// The samples of a survey: some to calibrate on, and for each stage of each layer a copy of one short probe.
struct SurveySamples {
  explicit SurveySamples(const QuantizeJob& job);

  Samples calibration;
  Samples probes;
};

/// Collective: for each layer and stage, the KL that quantizing it alone, to its grid in the job, causes at the model's
/// output. All are measured in one pass, as each has its own copy of the probe.
std::vector<double> survey_losses(Worker worker, const QuantizeJob& job, const SurveySamples& samples,
                                  const Placement& placement, WeightFeed& feed,
                                  const std::function<void()>& after_layer);

}  // namespace gptq
