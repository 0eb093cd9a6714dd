#pragma once

#include "coordinator/choices.h"
#include "coordinator/output_job.h"
#include "coordinator/session.h"
#include "coordinator/stop_requests.h"
#include "worker/survey.h"

namespace gptq {

Plan plan_survey(const Resources& resources, const QuantizeJob& job, Surveyed what);

/// Runs a survey with no weights to read.
void rehearse_survey(Worker worker, const QuantizeJob& job, Surveyed what, const SurveySamples& samples,
                     const Placement& placement);

/// Collective: each unit's loss, for the first of the surveys that are `left`. It goes on where an earlier run stopped.
/// Only the root has the `output`.
std::vector<double> run_survey(const Session& session, StopRequests& stop, OutputJob* output, const QuantizeJob& job,
                               const std::vector<Surveyed>& left);

}  // namespace gptq
