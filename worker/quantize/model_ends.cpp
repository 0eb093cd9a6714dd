// The head and the embeddings, after the last layer.

#include "worker/inference/logits.h"
#include "worker/quantize/quantize_pass.h"

namespace gptq {
namespace {

/// Returns the quality figures. A rotated model's head is untied and stays in floats, so with drift correction it is
/// fitted to make up for some of the last states' error.
OrderedJson finish_head(QuantizePass& pass) {
  const QuantizeJob& job = pass.job;
  Backend& backend = pass.worker.backend;
  const bool refits = job.recipe.corrects_drift && pass.rotation;
  drop_branches(pass.streams);
  if (!refits) pass.streams[QuantizePass::kCalibration].reset();

  IncomingStage incoming = pass.receive(job.model.head());
  const StageWeights original = unpack(backend, incoming.whole(), pass.compute);
  StageWeights refitted = original;
  if (refits) {
    pass.calibrate(pass.solver, incoming);
    pass.solver.solve(incoming.whole(), incoming.whole().layout);
    pass.solver.finish(nullptr);
    refitted = unpack(backend, incoming.whole(), pass.compute);
  }
  if (const DeviceStage head = incoming.take(); pass.rotation) pass.write(head);

  Logits logits(backend, job.model, pass.stream(QuantizePass::kHeldOut), refitted);
  Logits wanted(backend, job.model, pass.stream(QuantizePass::kHeldOutInOriginal), original);
  OrderedJson quality = score_all(pass.worker, logits, &wanted, job.seen_positions).summary(true);
  quality["held_out"] = !job.seen_positions.empty();
  quality["windows"] = job.held_out.size();
  pass.meter.charge(kQuality);
  return quality;
}

DeviceStage rotated_embedding(QuantizePass& pass, const Stage& stage) {
  const DType type = pass.job.layout.type;
  std::vector<float> vectors(stage.vector_count());
  std::ranges::fill(part_of(view_of(vectors), stage, kChannelScales).span<float>(), 1.0F);
  DeviceStage tensors{
      stage,
      {type},
      pass.worker.backend.copy_of(view_of(vectors)),
      receive_rows(pass.worker, pass.links.source, stage, type, first_tokens(stage.outputs())).as_bytes()};
  pass.rotation.value().apply(tensors.dense());
  pass.meter.charge(kLoad);
  return tensors;
}

}  // namespace

void finish_ends(QuantizePass& pass) {
  const QuantizeJob& job = pass.job;
  const LayerReport phases(pass.meter);
  const OrderedJson quality = job.recipe.calibrates && job.scores ? finish_head(pass) : OrderedJson();
  if (job.layout.rotated) {
    for (const Stage& embedding : job.model.embeddings()) pass.write(rotated_embedding(pass, embedding));
  }
  OrderedJson report = phases.json();
  report["quality"] = quality;
  pass.links.sink.finish_layer(job.model.layers, report);
}

}  // namespace gptq
