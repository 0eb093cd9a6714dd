#include "worker/inference/evaluate.h"

#include <deque>

namespace gptq {

std::unique_ptr<HiddenStates> run_layers(Worker worker, const ModelToScore& scored, const Samples& samples,
                                         const Placement& placement, WeightFeed& feed,
                                         const std::function<void()>& after_layer) {
  auto states = std::make_unique<HiddenStates>(worker, scored.model, DType::f32, samples, placement);
  states->embed(scored.layout.type, feed, std::nullopt);
  for (Index layer = 0; layer < scored.model.layers; ++layer) {
    for (const Stage& stage : scored.model.stages(layer))
      states->run(stage, receive_weights(worker, feed, stage, scored.layout.of(stage), DType::f32));
    after_layer();
  }
  states->drop_branches();
  return states;
}

Scores evaluate(Worker worker, std::span<const ModelToScore> models, std::span<WeightFeed* const> feeds,
                const Windows& windows, const Placement& placement, const std::function<void()>& after_layer) {
  constexpr Index kLogitRows = 256;
  std::vector<std::unique_ptr<HiddenStates>> states(models.size());
  for (std::size_t i = 0; i < models.size(); ++i)
    states[i] = run_layers(worker, models[i], windows.samples, placement, *feeds[i], after_layer);
  std::deque<Logits> logits;
  for (std::size_t i = 0; i < models.size(); ++i) {
    const Architecture& model = models[i].model;
    logits.emplace_back(worker.backend, model, *states[i],
                        receive_weights(worker, *feeds[i], model.head(), {models[i].layout.type}, DType::f32),
                        kLogitRows);
  }
  return score_all(worker, logits.front(), logits.size() > 1 ? &logits.back() : nullptr, windows.skipped);
}

}  // namespace gptq
