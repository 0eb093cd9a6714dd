#pragma once

#include "model/forward/routing.h"

namespace gptq {

/// Visits one expert's rows among chunks of tokens, in order, for batches of any size. So an expert's products are as
/// tall as a dense layer's, although each chunk has only a few of its tokens.
class ExpertPass {
 public:
  /// `chunks` are the tokens of each chunk, and `next_chunk` gives its rows.
  ExpertPass(Backend& backend, const Routing::Route& route, std::span<const Range> chunks,
             std::function<DeviceView()> next_chunk);

  /// Fills `batch` with the expert's next rows.
  void gather(DeviceView batch);
  /// Adds each row of the f32 batch, times its routing weight, to the row of its token.
  void add(DeviceView batch);

 private:
  /// Calls `visit(the route's tokens, the batch's rows)` for each chunk that has some of the next `count`.
  template <class Visit>
  void advance(Index count, Visit visit);

  Backend& backend_;
  std::span<const Range> chunks_;
  const Routing::Route& route_;
  std::function<DeviceView()> next_chunk_;
  DeviceMatrix rows_;  // each token's row within its chunk
  DeviceMatrix shares_;
  DeviceView chunk_;
  Index visited_ = 0;
  Index done_ = 0;
};

}  // namespace gptq
