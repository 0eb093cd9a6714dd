#pragma once

#include "coordinator/data/calibration.h"
#include "coordinator/job/session.h"
#include "storage/tensors/model_weights.h"

namespace gptq {

/// Collective: the model writes its own calibration text. `weights` is null on all ranks but the root.
/// `before_work` is called once all checks have passed.
CalibrationSet write_own_samples(const Session& session, const Architecture& model, DType stored,
                                 const Calibration& calibration, const ModelWeights* weights,
                                 const std::function<void()>& before_work);

/// What `write_own_samples` needs of one rank. If it does not fit, the message names the other sources of calibration.
Plan plan_own_samples(const Resources& resources, const Architecture& model, DType stored, WindowShape shape);

}  // namespace gptq
