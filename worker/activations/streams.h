#pragma once

#include "worker/activations/hidden_states.h"

namespace gptq {

/// A *stream* is one set of samples on its way through the layers. A job has several, which advance together.
struct StreamSpec {
  std::string_view name;             ///< The stream's name in a checkpoint.
  const Samples* samples = nullptr;  ///< Null if this job has no such stream.
  StreamShape shape;
  bool alike = false;  ///< All samples are copies of one, so a checkpoint needs to hold only the first.
};

using StreamSpecs = std::vector<StreamSpec>;
using Streams = std::vector<std::optional<HiddenStates>>;

/// Saves and restores hidden states between layers, on all ranks together. This base class does nothing.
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

/// Collective: brings the streams to the input of `layer`. Layer 0 starts from the feed's embedding, whose type is
/// `stored`, and a later one from the activation checkpoints.
void start_streams(Streams& streams, Index layer, ActivationCheckpoints& activation_checkpoints, DType stored,
                   WeightFeed& feed, const std::optional<Rotation>& rotation);

/// Frees all of each stream but its residual, after the last layer.
void drop_branches(Streams& streams);

}  // namespace gptq
