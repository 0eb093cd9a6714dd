#pragma once

#include <functional>

#include "model/forward/routing.h"
#include "worker/activations/chunk_store.h"
#include "worker/activations/chunks.h"
#include "worker/activations/weight_feed.h"

namespace gptq {

/// How one stream of hidden states is cut into chunks and computed.
struct StreamShape {
  std::optional<Index> chunk_tokens;  ///< Tokens in a chunk, if not the device's usual number.
  Index experts_together = 1;         ///< This many experts may hold their inner activations at the same time.
  Precision precision = Precision::tf32;

  [[nodiscard]] std::vector<Chunk> chunks(const Samples& samples, const RowSharing& ranks,
                                          const DeviceTraits& device) const {
    return make_chunks(samples, ranks, chunk_tokens.value_or(device.chunk_tokens));
  }
};

/// The widest row that each store has to hold: one for each Buffer, and more of the last for further experts.
std::vector<Index> store_widths(const Architecture& model, StreamShape shape);

/// A rank's samples on their way through a model: the residual stream, and the inputs that later stages wait for.
class HiddenStates {
 public:
  using Visit = std::function<bool(const Chunk&, DeviceView)>;

  /// `model` and `samples` must outlive it.
  HiddenStates(Worker worker, const Architecture& model, DType compute, const Samples& samples,
               const Placement& placement, StreamShape shape = {});

  /// Collective: starts the residual stream from the feed's embedding, whose type is `stored`.
  void embed(DType stored, WeightFeed& feed, const std::optional<Rotation>& rotation);

  [[nodiscard]] Backend& backend() const { return worker_.backend; }
  [[nodiscard]] const Architecture& model() const { return model_; }
  [[nodiscard]] const Samples& samples() const { return samples_; }
  [[nodiscard]] const std::vector<Chunk>& chunks() const { return chunks_; }
  [[nodiscard]] auto& forward(this auto& self) { return self.forward_; }
  /// How many of this rank's tokens the current layer's router sent to the expert.
  [[nodiscard]] Index tokens_sent_to(Index expert) const { return routing_.of(expert).chosen; }
  ChunkPass pass(Buffer buffer, Index width, Access access) { return {stores_[buffer].value(), width, access}; }

  /// Calls `visit` with the stage's input before any rounding, a chunk at a time, for as long as it returns true. An
  /// expert's rows come in batches of the same sizes, and have nothing to do with that chunk's samples.
  void visit_inputs(const Stage& stage, const DeviceMatrix& vectors, const Visit& visit);

  void run(const Stage& stage, const StageWeights& weights);
  /// Runs a dense stage with different weights for each chunk. A chunk for which `weights_for` gives null is passed
  /// over.
  void run(const Stage& stage, const std::function<const StageWeights*(const Chunk&)>& weights_for);

  /// Frees all but the residual stream, which is all that the head needs.
  void drop_branches();

 private:
  ChunkStore& store_of(const Stage& stage, Buffer buffer);
  /// Like `visit_inputs`, with the rows of the stage's source as they are.
  void visit_rows(const Stage& stage, const Visit& visit);
  void route(const Stage& stage, const StageWeights& weights);
  void run_expert(const Stage& stage, const StageWeights& weights);
  [[nodiscard]] DeviceMatrix batch_room(DType type, Index width) const;

  Worker worker_;
  const Architecture& model_;
  const Samples& samples_;
  std::vector<Chunk> chunks_;
  Forward forward_;
  Routing routing_;
  Index experts_together_;
  std::vector<std::optional<ChunkStore>> stores_;
};

}  // namespace gptq
