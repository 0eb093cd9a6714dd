#pragma once

#include "coordinator/job/output_job.h"
#include "coordinator/job/session.h"
#include "coordinator/job/stop_requests.h"
#include "coordinator/recipe/choices.h"
#include "worker/quantize/sensitivity.h"

namespace gptq {

Plan plan_sensitivity_pass(const Resources& resources, const QuantizeJob& job, SensitivityTo what);

/// Runs a sensitivity pass with no weights to read.
void rehearse_sensitivity_pass(Worker worker, const QuantizeJob& job, SensitivityTo what,
                               const SensitivitySamples& samples, const Placement& placement);

/// Collective: each unit's loss, measured in the first of the sensitivity passes that are `left`. It goes on where an
/// earlier run stopped. Only the root has the `output`.
std::vector<double> run_sensitivity_pass(const Session& session, StopRequests& stop, OutputJob* output,
                                         const QuantizeJob& job, const std::vector<SensitivityTo>& left);

}  // namespace gptq
