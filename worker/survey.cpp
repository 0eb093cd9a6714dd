#include "worker/survey.h"

#include "worker/logits.h"
#include "worker/stage_solver.h"

namespace gptq {

SurveySamples::SurveySamples(const QuantizeJob& job)
    : calibration(job.samples.begin(), job.samples.begin() + ceil_div(std::ssize(job.samples), 2)) {
  // All the copies together are twice the calibration tokens. The probe has pieces of several samples.
  constexpr Index kPieces = 4;
  const Index count = job.model.layers * std::ssize(job.model.stages());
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
  HiddenStates probes(worker, job.model, compute, samples.probes, placement, /*chunk_tokens=*/1);
  HiddenStates untouched(worker, job.model, compute, one_each, placement);
  for (HiddenStates* states : {&calibration, &probes, &untouched}) states->embed(job.form.type, feed, rotation);

  PhaseMeter unused([] { return 0.0; });
  StageSolver solver(worker, job.model, job.recipe, unused);
  for (Index layer = 0, probe = 0; layer < job.model.layers; ++layer) {
    const std::vector<Stage> stages = job.model.stages(layer);
    for (std::size_t i = 0; i < stages.size(); ++i, ++probe) {
      const DeviceStage source = IncomingStage(worker, feed, stages[i], {job.form.type}, rotation).take();
      solver.calibrate(calibration, stages[i], source.vectors);
      const DeviceStage result = solver.solve(source, job.form.at(layer, i));
      solver.finish(i + 1 < stages.size() ? &stages[i + 1] : nullptr);

      const StageWeights original = unpack(worker.backend, source, compute);
      const StageWeights quantized = unpack(worker.backend, result, compute);
      calibration.run(stages[i], original);
      untouched.run(stages[i], original);
      probes.run(stages[i],
                 [&](const Chunk& chunk) { return chunk.samples.front() == probe ? &quantized : &original; });
    }
    after_layer();
  }

  for (HiddenStates* states : {&calibration, &probes, &untouched}) states->drop_branches();
  const StageWeights head =
      unpack(worker.backend, IncomingStage(worker, feed, job.model.head(), {job.form.type}, rotation).take(), compute);
  Logits logits(worker.backend, job.model, probes, head);
  Logits wanted(worker.backend, job.model, untouched, head);
  const std::vector<Scores> scores = score_chunks(worker.backend, logits, &wanted);
  std::vector<double> losses(samples.probes.size());
  for (std::size_t i = 0; i < scores.size(); ++i)
    losses[probes.chunks()[i].samples.front()] =
        scores[i].divergence / static_cast<double>(samples.probes.front().size());
  return worker.sum(losses);
}

}  // namespace gptq
