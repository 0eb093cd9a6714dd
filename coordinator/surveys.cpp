#include "coordinator/surveys.h"

#include "coordinator/progress.h"
#include "coordinator/read_ahead.h"

namespace gptq {

QuantizeJob to_survey(QuantizeJob job, Surveyed what) {
  if (what == Surveyed::width) job.form.sparsities.clear();
  for (ModelForm::LayerGrids& layer : job.form.grids) {
    for (std::optional<Grid>& grid : layer) {
      if (grid) grid->inputs = {};
      if (grid && what == Surveyed::sparsity) grid = {8, grid->group_size, grid->asymmetric, grid->shuffled};
    }
  }
  return job;
}

Plan plan_survey(const Resources& resources, const QuantizeJob& job) {
  const SurveySamples samples(job);
  QuantizeJob brief = job;
  brief.form = job.form.distinct_layers();
  brief.model = job.model.with_layers(std::ssize(brief.form.grids));
  Workload workload{.rehearse =
                        [&](Worker worker, const Placement& placement) {
                          WeightFeed nothing;
                          survey_losses(worker, brief, samples, placement, nothing, [] {});
                        },
                    .coordinator_bytes = ReadAhead::host_bytes(job.model, {job.form.type}, true)};
  const DType compute = job.model.compute_type(resources.traits, job.form.type);
  add_chunks(workload, resources, job.model, compute, samples.calibration);
  add_chunks(workload, resources, job.model, compute, samples.probes, kOneSampleAChunk);
  return make_plan(resources, workload);
}

std::vector<double> run_survey(const Session& session, const QuantizeJob& job, const ModelWeights* weights) {
  const Plan plan = plan_survey(session.resources, job);
  session.commit_to(plan);
  Progress progress("Measuring each module's loss");
  double done = 0;
  std::vector<double> losses = survey_losses(
      session.rank.worker(), job, SurveySamples(job), plan.placement, *open_feed(*session.rank.backend, weights),
      [&] { progress.update(++done / static_cast<double>(job.model.layers + 2)); });
  progress.update(1);
  session.rank.backend->reserve(0);
  return losses;
}

}  // namespace gptq
