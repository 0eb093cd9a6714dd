#pragma once

#include "model/description/tokens.h"
#include "model/forward/forward.h"
#include "model/transforms/rotation.h"
#include "worker/ranks/rank.h"

namespace gptq {

/// Where the root's weights come from: every layer's stages in order, then the head.
/// This base class has nothing to give, which is right for the other ranks and for a rehearsal.
class WeightFeed {
 public:
  virtual ~WeightFeed() = default;

  /// Reads the given rows, which are sorted, from one of Architecture::embeddings.
  virtual void read_rows(const Stage& /*embedding*/, std::span<const Token> /*rows*/, HostView /*target*/) {}
  virtual void read_vectors(const Stage& /*stage*/, HostView /*target*/) {}
  /// Waits for the next stage. It stays in memory until `release`.
  virtual const HostStage* next() { return nullptr; }
  virtual void release() {}
};

/// Collective: an embedding's rows for the sorted `tokens`, on every rank's device.
DeviceMatrix receive_rows(Worker worker, WeightFeed& feed, const Stage& embedding, DType type,
                          std::span<const Token> tokens);

/// The feed's next stage on its way to every rank's device. All of its calls are collective. The vectors arrive at
/// once, and the matrix travels beside whatever is queued until it is asked for.
class IncomingStage {
 public:
  /// With a rotation, the matrix arrives at once too, and all is rotated.
  IncomingStage(Worker worker, WeightFeed& feed, const Stage& stage, WeightLayout layout,
                const std::optional<Rotation>& rotation = {});

  [[nodiscard]] const Stage& stage() const { return tensors_.stage; }
  [[nodiscard]] const DeviceMatrix& vectors() const { return tensors_.vectors; }

  /// Waits for the matrix.
  const DeviceStage& whole();
  /// Waits for the matrix, and moves the stage out. It can be called only once.
  DeviceStage take();

 private:
  Worker worker_;
  WeightFeed* feed_;  // null once the matrix is here
  DeviceStage tensors_;
  std::unique_ptr<Transfer> upload_;
};

/// Collective: the feed's next stage, ready to run.
StageWeights receive_weights(Worker worker, WeightFeed& feed, const Stage& stage, WeightLayout layout, DType compute);

}  // namespace gptq
