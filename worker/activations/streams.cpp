#include "worker/activations/streams.h"

#include <ranges>

namespace gptq {

Streams open_streams(Worker worker, const Architecture& model, DType compute, const StreamSpecs& specs,
                     const Placement& placement) {
  Streams streams(specs.size());
  for (auto [states, spec] : std::views::zip(streams, specs)) {
    if (spec.samples != nullptr) states.emplace(worker, model, compute, *spec.samples, placement, spec.shape);
  }
  return streams;
}

void start_streams(Streams& streams, Index layer, ActivationCheckpoints& activation_checkpoints, DType stored,
                   WeightFeed& feed, const std::optional<Rotation>& rotation) {
  if (layer > 0) return activation_checkpoints.restore(layer, streams);
  for (auto& states : streams) {
    if (states) states->embed(stored, feed, rotation);
  }
}

void drop_branches(Streams& streams) {
  for (auto& states : streams) {
    if (states) states->drop_branches();
  }
}

}  // namespace gptq
