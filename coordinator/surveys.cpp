#include "coordinator/surveys.h"

#include <spdlog/spdlog.h>

#include "coordinator/progress.h"
#include "coordinator/resume_points.h"
#include "kernels/rehearsal_backend.h"
#include "worker/survey.h"

namespace gptq {
namespace {

/// The job with all other causes of loss taken out of its form.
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

}  // namespace

void rehearse_survey(Worker worker, const QuantizeJob& job, Surveyed what, const SurveySamples& samples,
                     const Placement& placement) {
  WeightFeed no_feed;
  Waypoints no_waypoints;
  survey_losses(worker, to_survey(job, what), samples, placement, {no_feed, no_waypoints});
}

Plan plan_survey(const Resources& resources, const QuantizeJob& job, Surveyed what) {
  const SurveySamples samples(job, resources.ranks);
  const StreamSpecs streams = samples.streams(job.recipe);
  std::vector<Index> layers = job.form.distinct_layers(job.model);
  layers.push_back(job.model.layers - 1);
  const QuantizeJob brief = job.with_layers(layers);
  Workload workload{
      .rehearse = [&](Worker worker,
                      const Placement& placement) { rehearse_survey(worker, brief, what, samples, placement); },
      .coordinator_bytes = ReadAhead::host_bytes(job.model, {job.form.type}, true) + bookkeeping_bytes(job.model),
      .host_bytes = ResumePoints::host_bytes(resources, job.model, streams)};
  add_chunks(workload, resources, job.model, job.model.compute_type(resources.traits, job.form.type), streams);
  return make_plan(resources, workload);
}

std::vector<double> run_survey(const Session& session, StopRequests& stop, OutputJob* output, const QuantizeJob& job,
                               const std::vector<Surveyed>& left) {
  const Plan plan = plan_survey(session.resources, job, left.front());
  session.commit_to(plan);
  const SurveySamples samples(job, session.world.size());
  const StreamSpecs streams = samples.streams(job.recipe);
  const Index layers = job.model.layers;
  stop.expect_layers();
  const Checkpoint* checkpoint = output != nullptr ? output->begin_survey(job, left) : nullptr;
  const Index first = session.from_root(
      [&] { return checkpoint != nullptr ? ResumePoints::newest(*checkpoint, job.model, streams) : 0; });
  if (first > 0) spdlog::info("Resuming: {} of {} layers are already measured", first, layers);

  ResumePoints points(session, stop, checkpoint, {job, streams, [&](Index layer) {
                                                    return fmt::format("{} of {} layers measured", layer, layers);
                                                  }});
  const auto feed = open_feed(*session.rank.backend, output != nullptr ? &output->weights() : nullptr, first);
  Progress progress("Measuring each module's loss");
  double done = 0;
  std::vector<double> losses =
      survey_losses(session.rank.worker(), to_survey(job, left.front()), samples, plan.placement,
                    {*feed, points, first, [&] { progress.update(++done / static_cast<double>(layers - first + 2)); }});
  progress.update(1);
  session.rank.backend->reserve(0);
  return losses;
}

}  // namespace gptq
