#include "coordinator/widths.h"

#include <map>

#include "coordinator/progress.h"
#include "coordinator/read_ahead.h"

namespace gptq {
namespace {

/// How the squared error of rounding Gaussian weights falls with the width.
double relative_loss(int bits) {
  static const std::map<int, double> losses{{2, 0.12}, {3, 0.033}, {4, 0.0085}, {8, 0.00003}};
  return losses.at(bits);
}

struct Widening {
  Grid* grid;
  int from;
  int to;
  Index cost;  ///< In bits.
  double gain_per_bit;
};

}  // namespace

ModelForm share_bits(ModelForm form, const Architecture& model, const std::vector<double>& losses,
                     const std::vector<bool>& settled, double target) {
  const std::vector<Stage> stages = model.stages();
  std::vector<Widening> widenings;
  double spare = 0;
  for (std::size_t i = 0; i < losses.size(); ++i) {
    std::optional<Grid>& grid = form.grids[i / stages.size()][i % stages.size()];
    if (!grid) continue;
    const Index weights = stages[i % stages.size()].weights();
    if (!settled[i]) {
      const double unit = std::max(losses[i], 1e-12) / relative_loss(grid->bits);
      for (const auto& [from, to] : {std::pair{2, 3}, {3, 4}, {4, 8}}) {
        const Index cost = (to - from) * weights;
        widenings.push_back(
            {&*grid, from, to, cost, unit * (relative_loss(from) - relative_loss(to)) / static_cast<double>(cost)});
      }
      grid->bits = 2;
    }
    spare += (target - grid->bits) * static_cast<double>(weights);
  }
  if (spare < 0)
    throw InputError("--target-bits {} is out of reach: with --override, the least is {:.2f}", target,
                     form.mean_bits(model));

  std::ranges::stable_sort(widenings, std::greater(), &Widening::gain_per_bit);
  for (const Widening& step : widenings) {
    if (step.grid->bits != step.from || static_cast<double>(step.cost) > spare) continue;
    step.grid->bits = step.to;
    spare -= static_cast<double>(step.cost);
  }
  return form;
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
  add_chunks(workload, resources, job.model, compute, samples.probes, /*chunk_tokens=*/1);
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
