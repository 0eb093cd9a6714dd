#pragma once

#include "model/routing.h"
#include "worker/chunk_store.h"

namespace gptq {

/// Visits one expert's rows of a store, in order, for batches of any size. So an expert's products are as tall as a
/// dense layer's, although each chunk has only a few of its tokens.
class ExpertPass {
 public:
  ExpertPass(Backend& backend, ChunkStore& store, Index width, Access access, const Routing::Route& route);

  /// The next rows.
  void gather(DeviceView batch);
  /// Adds each row of the f32 batch, times its share, to the next rows.
  void add(DeviceView batch);
  /// After the last batch that is added.
  void finish() { pass_.finish(); }

 private:
  /// Calls `visit(the route's tokens, the batch's rows)` for each chunk that has some of the next `count`.
  template <class Visit>
  void advance(Index count, Visit visit);

  Backend& backend_;
  const std::vector<Range>& chunks_;
  const Routing::Route& route_;
  ChunkPass pass_;
  DeviceMatrix rows_;  // each token's within its chunk
  DeviceMatrix shares_;
  DeviceView chunk_;
  Index visited_ = 0;
  Index done_ = 0;
};

}  // namespace gptq
