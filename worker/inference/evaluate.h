#pragma once

#include <functional>

#include "worker/inference/logits.h"

namespace gptq {

struct ModelToScore {
  Architecture model;
  QuantizationLayout layout;
};

/// Collective: runs all samples through one layer at a time, in f32. Leaves the head in the feed. The states
/// refer to the model and the samples.
std::unique_ptr<HiddenStates> run_layers(Worker worker, const ModelToScore& scored, const Samples& samples,
                                         const Placement& placement, WeightFeed& feed,
                                         const std::function<void()>& after_layer);

/// Collective: scores the first model, against the second if there is one. Logits exist only a few rows at a time.
Scores evaluate(Worker worker, std::span<const ModelToScore> models, std::span<WeightFeed* const> feeds,
                const Windows& windows, const Placement& placement, const std::function<void()>& after_layer);

}  // namespace gptq
