#pragma once

#include <functional>

#include "worker/hidden_states.h"

namespace gptq {

struct ModelToScore {
  Architecture model;
  WeightForm form;
};

/// Sums over one rank's samples, in nats.
struct Scores {
  double loss = 0;  ///< Over every token but a sample's first.
  double reference_loss = 0;
  double divergence = 0;  ///< Over every position.
};

/// Collective: runs all samples through one layer at a time, in f32. Leaves the head in the feed.
std::unique_ptr<HiddenStates> run_layers(Worker worker, const ModelToScore& scored, const Samples& samples,
                                         const Placement& placement, WeightFeed& feed,
                                         const std::function<void()>& after_layer);

/// Collective: scores the first model, against the second if there is one. Logits exist only a few rows at a time.
Scores evaluate(Worker worker, std::span<const ModelToScore> models, std::span<WeightFeed* const> feeds,
                const Samples& samples, const Placement& placement, const std::function<void()>& after_layer);

}  // namespace gptq
