#include "worker/survey.h"

#include "worker/logits.h"
#include "worker/stage_solver.h"

namespace gptq {

namespace {

/// `from` has one chunk, whose residual stream replaces that of the chunks that are `wanted`.
void copy_residual(Backend& backend, Index width, HiddenStates& from, HiddenStates& to,
                   const std::function<bool(const Chunk&)>& wanted) {
  ChunkPass source = from.pass(kResidual, width, Access::read);
  const DeviceView rows = source.next();
  ChunkPass target = to.pass(kResidual, width, Access::update);
  for (const Chunk& chunk : to.chunks()) {
    if (const DeviceView place = target.next(); wanted(chunk)) backend.copy(rows, place);
  }
  target.finish();
}

}  // namespace

std::vector<Unit> units_of(const Architecture& model) {
  const std::vector<Stage> stages = model.stages();
  std::vector<Unit> units;
  for (Index layer = 0; layer < model.layers; ++layer) {
    for (Index i = 0; i < std::ssize(stages); ++i) {
      if (stages[i].is_router()) continue;
      if (!stages[i].is_expert() || stages[i - 1].is_router()) units.push_back({layer, {i, i}});
      ++units.back().stages.end;
      units.back().weights += stages[i].weights();
    }
  }
  return units;
}

SurveySamples::SurveySamples(const QuantizeJob& job)
    : calibration(job.samples.begin(), job.samples.begin() + ceil_div(std::ssize(job.samples), 2)) {
  // All the copies together are twice the calibration tokens. The probe has pieces of several samples.
  constexpr Index kPieces = 4;
  const Index count = std::ssize(units_of(job.model));
  const Index length = std::min(std::max<Index>(2 * token_count(job.samples) / count, 256), longest_of(job.samples));
  Tokens probe;
  for (auto sample = job.samples.rbegin(); sample != job.samples.rend() && std::ssize(probe) < length; ++sample) {
    const Index piece = std::max(ceil_div(length, kPieces), length / std::ssize(job.samples));
    std::copy_n(sample->begin(), std::min({piece, std::ssize(*sample), length - std::ssize(probe)}),
                std::back_inserter(probe));
  }
  probes.assign(count, probe);
}

std::vector<double> survey_losses(Worker worker, const QuantizeJob& job, const SurveySamples& samples,
                                  const Placement& placement, WeightFeed& feed,
                                  const std::function<void()>& after_layer) {
  const DType compute = job.model.compute_type(worker.backend.traits(), job.form.type);
  std::optional<Rotation> rotation;
  if (job.form.rotated) rotation.emplace(worker.backend, job.model);
  const Samples one_each(worker.ranks.size(), samples.probes.front());
  HiddenStates calibration(worker, job.model, compute, samples.calibration, placement);
  HiddenStates probes(worker, job.model, compute, samples.probes, placement, kOneSampleAChunk);
  HiddenStates untouched(worker, job.model, compute, one_each, placement);
  // An expert's products mix the samples, so a mixture's probe runs here, and then takes its place among the others.
  HiddenStates trial(worker, job.model, compute, one_each, placement);
  for (HiddenStates* states : {&calibration, &probes, &untouched}) states->embed(job.form.type, feed, rotation);

  PhaseMeter unused([] { return 0.0; });
  StageSolver solver(worker, worker.ranks, job.model, job.recipe, unused);
  Index probe = 0;
  const auto is_probe = [&](const Chunk& chunk) { return chunk.samples.front() == probe; };
  for (Index layer = 0; layer < job.model.layers; ++layer) {
    const std::vector<Stage> stages = job.model.stages(layer);
    for (std::size_t i = 0; i < stages.size(); ++i) {
      const Stage& stage = stages[i];
      const DeviceStage source = IncomingStage(worker, feed, stage, {job.form.type}, rotation).take();
      solver.sum_hessian(calibration, stage, source.vectors);
      solver.factor(stage, job.form.at(layer, i));
      const DeviceStage result = solver.solve(source, job.form.at(layer, i));
      solver.finish(i + 1 < stages.size() ? &stages[i + 1] : nullptr);
      const StageWeights original = unpack(worker.backend, source, compute);
      const StageWeights changed = unpack(worker.backend, result, compute);
      if (stage.is_router())
        copy_residual(worker.backend, job.model.hidden, untouched, trial, [](const Chunk& /*chunk*/) { return true; });
      calibration.run(stage, original);
      untouched.run(stage, original);
      if (stage.is_router() || stage.is_expert()) {
        probes.run(stage, original);
        trial.run(stage, changed);
      } else {
        probes.run(stage, [&](const Chunk& chunk) { return is_probe(chunk) ? &changed : &original; });
        ++probe;
      }
    }
    if (stages.back().is_expert()) {
      copy_residual(worker.backend, job.model.hidden, trial, probes, is_probe);
      ++probe;
    }
    after_layer();
  }

  for (HiddenStates* states : {&calibration, &probes, &untouched}) states->drop_branches();
  const StageWeights head =
      unpack(worker.backend, IncomingStage(worker, feed, job.model.head(), {job.form.type}, rotation).take(), compute);
  Logits logits(worker.backend, job.model, probes, head);
  Logits wanted(worker.backend, job.model, untouched, head);
  std::map<Index, Scores> scores;
  score_chunks(worker.backend, logits, &wanted, {},
               [&](const Chunk& chunk) -> Scores& { return scores[chunk.samples.front()]; });
  std::vector<double> losses(samples.probes.size());
  for (const auto& [unit, of_unit] : scores) losses[unit] = of_unit.divergence();
  return worker.sum(losses);
}

}  // namespace gptq
