#pragma once

#include "coordinator/session.h"
#include "storage/weights/model_weights.h"
#include "worker/survey.h"

namespace gptq {

enum class Surveyed : std::uint8_t { width, sparsity };

/// The job with all other causes of loss taken out of its form.
QuantizeJob to_survey(QuantizeJob job, Surveyed what);

Plan plan_survey(const Resources& resources, const QuantizeJob& job);

/// Collective: each unit's loss. Only the root has `weights`.
std::vector<double> run_survey(const Session& session, const QuantizeJob& job, const ModelWeights* weights);

}  // namespace gptq
