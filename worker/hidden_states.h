#pragma once

#include "worker/chunk_store.h"
#include "worker/weight_feed.h"

namespace gptq {

/// Whole samples that go through a stage together.
struct Chunk {
  std::vector<Run> runs;
  Tokens tokens;
};

/// This rank's share of the samples, in chunks. It follows from the lengths and the ranks alone, and may be empty.
std::vector<Chunk> make_chunks(const Samples& samples, const RowSharing& ranks, Index chunk_tokens);

/// The widest row that each buffer has to hold.
std::array<Index, kBuffers> buffer_widths(const Architecture& model);

/// A rank's samples on their way through a model: the residual stream, and the inputs that later stages wait for.
class HiddenStates {
 public:
  /// Collective: starts the residual stream from the feed's embedding, whose type is `stored`.
  HiddenStates(Worker worker, const Architecture& model, DType stored, DType compute, const Samples& samples,
               const Placement& placement, WeightFeed& feed);

  [[nodiscard]] const std::vector<Chunk>& chunks() const { return chunks_; }
  [[nodiscard]] const Forward& forward() const { return forward_; }
  ChunkPass pass(Buffer buffer, Index width, Access access) { return {buffers_[buffer].value(), width, access}; }

  /// XᵀX over this rank's inputs to the stage, on and above the diagonal.
  DeviceMatrix hessian(const Stage& stage, const DeviceMatrix& vectors);

  void run(const Stage& stage, const StageWeights& weights);

  /// After the last layer, only the residual stream is needed.
  void drop_branches();

 private:
  void embed(const Architecture& model, DType stored, const Samples& samples, WeightFeed& feed);

  Worker worker_;
  std::vector<Chunk> chunks_;
  Forward forward_;
  std::array<std::optional<ChunkStore>, kBuffers> buffers_;
};

}  // namespace gptq
