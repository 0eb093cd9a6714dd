#pragma once

#include "worker/activations/hidden_states.h"

namespace gptq {

/// Samples that go through the layers beside others.
struct StreamSpec {
  std::string_view name;             ///< In a checkpoint.
  const Samples* samples = nullptr;  ///< Null if this job has no such stream.
  StreamShape shape;
  bool alike = false;  ///< They are copies of one sample, and stay so.
};

using StreamSpecs = std::vector<StreamSpec>;
using Streams = std::vector<std::optional<HiddenStates>>;

/// What all ranks do together between layers. This base class does nothing.
class ActivationCheckpoints {
 public:
  virtual ~ActivationCheckpoints() = default;

  /// Gives the streams what they held on reaching a layer in an earlier run.
  virtual void restore(Index /*layer*/, Streams& /*streams*/) {}
  /// The streams are about to enter a layer. It may throw, on all ranks, to stop the job.
  virtual void reach(Index /*layer*/, Streams& /*streams*/) {}
};

Streams open_streams(Worker worker, const Architecture& model, DType compute, const StreamSpecs& specs,
                     const Placement& placement);

/// Collective: from the feed's embedding, whose type is `stored`, or for a later layer from the waypoints.
void start_streams(Streams& streams, Index layer, ActivationCheckpoints& activation_checkpoints, DType stored,
                   WeightFeed& feed, const std::optional<Rotation>& rotation);

/// After the last layer.
void drop_branches(Streams& streams);

}  // namespace gptq
