#include "worker/inference/evaluate.h"

#include <deque>
#include <ranges>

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
  for (auto [scored, feed, result] : std::views::zip(models, feeds, states))
    result = run_layers(worker, scored, windows.samples, placement, *feed, after_layer);
  std::deque<Logits> logits;
  for (const auto [scored, feed, last] : std::views::zip(models, feeds, states)) {
    logits.emplace_back(worker.backend, scored.model, *last,
                        receive_weights(worker, *feed, scored.model.head(), {scored.layout.type}, DType::f32),
                        kLogitRows);
  }
  return score_all(worker, logits.front(), logits.size() > 1 ? &logits.back() : nullptr, windows.skipped);
}

}  // namespace gptq
