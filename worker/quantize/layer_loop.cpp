#include "worker/quantize/layer_loop.h"

#include <ranges>

#include "worker/quantize/quantize_pass.h"

namespace gptq {
namespace {

void quantize_stage(QuantizePass& pass, const Stage& stage, const Stage* next, LayerReport& report) {
  const double start = pass.meter.total();
  IncomingStage incoming = pass.receive(stage);
  pass.calibrate(pass.solver, incoming);  // H = XᵀX, while the weights are still on their way
  DeviceStage source = pass.take(incoming);
  pass.run_original(source);
  const DeviceStage result = pass.solver.solve(source, pass.job.layout.of(stage));
  const float damping = pass.solver.finish(next);
  pass.accept(std::move(source), result, {.damping = damping, .seconds = pass.meter.total() - start}, report);
}

void quantize_layer(QuantizePass& pass, Index layer) {
  const std::vector<Stage> stages = pass.job.model.stages(layer);
  const Index together = experts_together(pass.job.model, pass.worker.ranks.size());
  const auto is_dealt_out = [&](const Stage& stage) {
    return together > 1 && stage.is_routed() && pass.job.layout.of(stage).grid;
  };
  LayerReport report(pass.meter);
  for (const auto alike : stages | std::views::chunk_by([&](const Stage& a, const Stage& b) {
                            return is_dealt_out(a) && is_dealt_out(b);
                          })) {
    const Stage& stage = alike.front();
    if (is_dealt_out(stage)) {
      for (const auto some : group_by_expert(alike) | std::views::chunk(together))
        quantize_side_by_side(pass, some, report);
    } else {
      quantize_stage(pass, stage, stage.index + 1 < stages.size() ? &stages[stage.index + 1] : nullptr, report);
    }
  }
  pass.finish_layer(layer, &report);
}

/// A layer that an earlier run has finished only has to bring the streams up to date.
void replay_layer(QuantizePass& pass, Index layer) {
  for (const Stage& stage : pass.job.model.stages(layer)) {
    IncomingStage source = pass.receive(stage);
    pass.run_original(pass.take(source));
    IncomingStage finished(pass.worker, pass.links.finished, stage, pass.job.layout.of(stage));
    pass.run_quantized(pass.take(finished));
  }
  pass.finish_layer(layer, nullptr);
}

}  // namespace

void quantize_layers(Worker worker, const QuantizeJob& job, const Placement& placement, const QuantizeLinks& links) {
  QuantizePass pass(worker, job, placement, links);
  for (Index layer = job.replayed.begin; layer < job.model.layers; ++layer)
    (layer < job.replayed.end ? replay_layer : quantize_layer)(pass, layer);
  finish_ends(pass);
}

}  // namespace gptq
