#pragma once

#include <functional>

#include "worker/quantize.h"

namespace gptq {

/// Stages that get one width and one sparsity: a dense one, or all the experts of a layer, which servers stack.
struct Unit {
  Index layer = 0;
  Range stages;
  Index weights = 0;
};

std::vector<Unit> units_of(const Architecture& model);

/// The samples of a survey: some to calibrate on, and for each unit a copy of one short probe.
struct SurveySamples {
  explicit SurveySamples(const QuantizeJob& job);

  Samples calibration;
  Samples probes;
};

/// Of the probes.
inline constexpr StreamShape kOneSampleAChunk{.chunk_tokens = 1};

/// Collective: for each unit, the KL that giving it alone its form in the job causes at the model's output.
/// All are measured in one pass, as each has its own copy of the probe.
std::vector<double> survey_losses(Worker worker, const QuantizeJob& job, const SurveySamples& samples,
                                  const Placement& placement, WeightFeed& feed,
                                  const std::function<void()>& after_layer);

}  // namespace gptq
