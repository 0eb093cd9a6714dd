#include "worker/quantize/quantize_pass.h"

#include <cmath>

namespace gptq {

StreamSpecs QuantizeJob::streams(int ranks) const {
  if (!recipe.calibrates) return {};
  StreamShape measured{.experts_together = experts_together(model, ranks)};
  StreamShape calibrated = measured;
  calibrated.precision = recipe.precision;
  // The KL that int16 products add is negligible beside that of 4-bit weights, but not beside that of 8-bit ones.
  if (layout.any_grid([](const Grid& grid) { return grid.bits <= 4; })) measured = calibrated;
  return {{"calibration", &samples, calibrated},
          {"calibration_original", recipe.corrects_drift ? &samples : nullptr, calibrated},
          {"held_out", &held_out, measured},
          {"held_out_original", &held_out, measured}};
}

QuantizeJob QuantizeJob::with_layers(std::span<const Index> layers) const {
  QuantizeJob brief = *this;
  brief.model = model.with_layers(layers);
  brief.layout = layout.with_layers(layers);
  return brief;
}

QuantizePass::QuantizePass(Worker rank, const QuantizeJob& whole_job, const Placement& placement,
                           const QuantizeLinks& outside)
    : worker(rank),
      job(whole_job),
      links(outside),
      meter(links.meter),
      compute(job.model.compute_type(worker.backend.traits(), job.layout.type)),
      rotation(Rotation::of(worker.backend, job.model, job.layout)),
      streams(open_streams(worker, job.model, compute, job.streams(worker.ranks.size()), placement)),
      range(worker.backend),
      solver(worker, worker.ranks, job.model, job.recipe, meter) {
  start_streams(streams, job.replayed.begin, links.activation_checkpoints, job.layout.type, links.source, rotation);
  meter.charge(kLoad);
  if (job.recipe.calibrates) stream(kHeldOut).forward().watch_range(&range);
}

IncomingStage QuantizePass::receive(const Stage& stage) {
  IncomingStage incoming(worker, links.source, stage, {job.layout.type}, rotation);
  meter.charge(kLoad);
  return incoming;
}

DeviceStage QuantizePass::take(IncomingStage& incoming) {
  DeviceStage whole = incoming.take();
  meter.charge(kLoad);
  return whole;
}

void QuantizePass::calibrate(StageSolver& by, IncomingStage& incoming) {
  if (!job.recipe.calibrates) return;
  by.calibrate(stream(kCalibration), job.recipe.corrects_drift ? &stream(kCalibrationInOriginal) : nullptr, incoming,
               job.layout.of(incoming.stage()));
}

void QuantizePass::run_original(const DeviceStage& source) {
  if (!job.recipe.calibrates) return;
  const StageWeights weights = unpack(worker.backend, source, compute);
  stream(kHeldOutInOriginal).run(source.stage, weights);
  meter.charge(kQuality);
  if (job.recipe.corrects_drift) stream(kCalibrationInOriginal).run(source.stage, weights);
  meter.charge(kDrift);
}

void QuantizePass::run_quantized(const DeviceStage& result) {
  if (!job.recipe.calibrates) return;
  const StageWeights weights = unpack(worker.backend, result, compute);
  if (is_needed_later(result.stage)) stream(kCalibration).run(result.stage, weights);
  meter.charge(kForward);
  stream(kHeldOut).run(result.stage, weights);
  meter.charge(kQuality);
}

// The calibration samples need not leave the last layer, unless the head is fitted to them.
bool QuantizePass::is_needed_later(const Stage& stage) const {
  if (stage.layer + 1 < job.model.layers || job.recipe.corrects_drift || stage.target != kResidual) return true;
  const LayerKind& kind = job.model.kind_of(stage.layer);
  return kind.residual == Residual::sequential && stage.branch + 1 < kind.branches.size();
}

void QuantizePass::accept(DeviceStage source, const DeviceStage& result, LayerReport::Outcome outcome,
                          LayerReport& report) {
  const double start = meter.total();
  const Downloads downloads = write(result);
  outcome.errors =
      measure_errors(worker, std::exchange(source, {}), result, job.recipe.calibrates ? &stream(kHeldOut) : nullptr);
  meter.charge(kErrors);
  run_quantized(result);
  if (result.stage.is_expert() && job.recipe.calibrates) {
    const auto own = static_cast<double>(stream(kCalibration).tokens_sent_to(result.stage.expert));
    outcome.tokens = std::llround(worker.sum({own})[0]);
  }
  outcome.seconds += meter.total() - start;
  report.add(result, outcome);
}

QuantizePass::Downloads QuantizePass::write(const DeviceStage& result) {
  if (!worker.ranks.is_root()) return {};
  const HostStage room = links.sink.room_for(result.stage, result.layout);
  if (room.block.empty()) return {};
  Downloads downloads{worker.backend.download(result.vectors, room.vectors),
                      worker.backend.download(result.matrix(), room.matrix())};
  meter.charge(kWrite);
  return downloads;
}

void QuantizePass::finish_layer(Index layer, LayerReport* report) {
  const bool overflows = job.recipe.calibrates && worker.sum({range.was_exceeded() ? 1.0 : 0.0})[0] > 0;
  if (report != nullptr && overflows) report->note_overflow();
  links.sink.finish_layer(layer, report != nullptr ? report->json() : OrderedJson());
  if (layer + 1 < job.model.layers) links.activation_checkpoints.reach(layer + 1, streams);
  meter.charge(kWrite);
}

}  // namespace gptq
