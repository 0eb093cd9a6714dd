#include "coordinator/job/sensitivity_job.h"

#include <spdlog/spdlog.h>

#include "coordinator/cli/progress.h"
#include "coordinator/job/saved_activations.h"
#include "kernels/rehearsal/rehearsal_backend.h"
#include "worker/quantize/sensitivity.h"

namespace gptq {
namespace {

/// The job with every cause of loss but `what` taken out of its layout.
QuantizeJob with_only(QuantizeJob job, SensitivityTo what) {
  if (what == SensitivityTo::width) job.layout.sparsities.clear();
  for (QuantizationLayout::LayerGrids& layer : job.layout.grids) {
    for (std::optional<Grid>& grid : layer) {
      if (grid) grid->inputs = {};
      if (grid && what == SensitivityTo::sparsity) grid = {8, grid->group_size, grid->offset, grid->grouping};
    }
  }
  return job;
}

}  // namespace

void rehearse_sensitivity_pass(Worker worker, const QuantizeJob& job, SensitivityTo what,
                               const SensitivitySamples& samples, const Placement& placement) {
  WeightFeed no_feed;
  ActivationCheckpoints no_checkpoints;
  measure_sensitivities(worker, with_only(job, what), samples, placement, {no_feed, no_checkpoints});
}

Plan plan_sensitivity_pass(const Resources& resources, const QuantizeJob& job, SensitivityTo what) {
  const SensitivitySamples samples(job, resources.ranks);
  const StreamSpecs streams = samples.streams(job.recipe);
  std::vector<Index> layers = job.layout.distinct_layers(job.model);
  layers.push_back(job.model.layers - 1);
  const QuantizeJob brief = job.with_layers(layers);
  Workload workload{
      .rehearse =
          [&](Worker worker, const Placement& placement) {
            rehearse_sensitivity_pass(worker, brief, what, samples, placement);
          },
      .coordinator_bytes = ReadAhead::host_bytes(job.model, {job.layout.type}, true) + bookkeeping_bytes(job.model),
      .host_bytes = SavedActivations::host_bytes(resources, job.model, streams)};
  add_chunks(workload, resources, job.model, job.model.compute_type(resources.traits, job.layout.type), streams);
  return make_plan(resources, workload);
}

std::vector<double> run_sensitivity_pass(const Session& session, StopRequests& stop, OutputJob* output,
                                         const QuantizeJob& job, const std::vector<SensitivityTo>& left) {
  const Plan plan = plan_sensitivity_pass(session.resources, job, left.front());
  session.commit_to(plan);
  const SensitivitySamples samples(job, session.world.size());
  const StreamSpecs streams = samples.streams(job.recipe);
  const Index layers = job.model.layers;
  stop.expect_layers();
  const Checkpoint* checkpoint = output != nullptr ? output->begin_sensitivity_pass(job, left) : nullptr;
  const Index first = session.from_root(
      [&] { return checkpoint != nullptr ? SavedActivations::newest(*checkpoint, job.model, streams) : 0; });
  if (first > 0) spdlog::info("Resuming: {} of {} layers are already measured", first, layers);

  SavedActivations points(session, stop, checkpoint, {job, streams, [&](Index layer) {
                                                        return fmt::format("{} of {} layers measured", layer, layers);
                                                      }});
  const auto feed = open_feed(*session.rank.backend, output != nullptr ? &output->weights() : nullptr, first);
  Progress progress("Measuring each module's loss");
  double done = 0;
  std::vector<double> losses = measure_sensitivities(
      session.rank.worker(), with_only(job, left.front()), samples, plan.placement,
      {*feed, points, first, [&] { progress.update(++done / static_cast<double>(layers - first + 2)); }});
  progress.update(1);
  session.rank.backend->reserve(0);
  return losses;
}

}  // namespace gptq
