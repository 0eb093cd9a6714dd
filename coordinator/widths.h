#pragma once

// --target-bits: a width for each stage, from what quantizing it is measured to cost.

#include "coordinator/session.h"
#include "storage/weights/model_weights.h"
#include "worker/survey.h"

namespace gptq {

/// Spends the bits where they save the most. `losses` and `settled` are by layer and stage, and each loss is for the
/// stage's width in `form`. The mean width does not exceed the target; if it must, that is an InputError.
ModelForm share_bits(ModelForm form, const Architecture& model, const std::vector<double>& losses,
                     const std::vector<bool>& settled, double target);

Plan plan_survey(const Resources& resources, const QuantizeJob& job);

/// Collective: the losses. Only the root has `weights`.
std::vector<double> run_survey(const Session& session, const QuantizeJob& job, const ModelWeights* weights);

}  // namespace gptq
