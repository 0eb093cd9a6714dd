#include "worker/activations/streams.h"

namespace gptq {

Streams open_streams(Worker worker, const Architecture& model, DType compute, const StreamSpecs& specs,
                     const Placement& placement) {
  Streams streams(specs.size());
  for (std::size_t i = 0; i < specs.size(); ++i) {
    if (specs[i].samples != nullptr)
      streams[i].emplace(worker, model, compute, *specs[i].samples, placement, specs[i].shape);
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
