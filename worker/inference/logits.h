#pragma once

#include "worker/activations/hidden_states.h"
#include "worker/inference/scores.h"

namespace gptq {

/// A model's last hidden states and its head, which give logits for a few rows of one chunk after another.
/// A classifier's scores take their place, and so do the normed states of a model with no head.
class Logits {
 public:
  static constexpr Index kUsualRows = 128;

  /// More `rows` at once are quicker, as the head is read once for them all. A lone chunk that fits is computed only
  /// once, however often it is asked for.
  Logits(Backend& backend, const Architecture& model, HiddenStates& states, StageWeights head, Index rows = kUsualRows);

  [[nodiscard]] const std::vector<Chunk>& chunks() const { return states_.chunks(); }
  [[nodiscard]] bool are_of_tokens() const { return are_of_tokens_; }
  [[nodiscard]] Index rows_at_once() const { return buffer_.rows; }
  /// Moves on to the next chunk, or stays if this is the last.
  void next_chunk();
  DeviceView of(Range rows);

 private:
  Stage head_;
  bool are_of_tokens_;
  HiddenStates& states_;
  StageWeights weights_;
  ChunkPass residual_;
  DeviceMatrix buffer_;
  std::size_t visited_ = 0;
  DeviceView chunk_;
  bool holds_all_ = false;
};

/// Calls `scores_for(chunk)` for each of this rank's chunks, and adds its tokens to what that returns. `skipped` is as
/// in Windows, or empty. Without a reference, the model is its own.
void score_chunks(Backend& backend, Logits& model, Logits* reference, std::span<const Index> skipped,
                  const std::function<Scores&(const Chunk&)>& scores_for);

/// Collective: the scores of all ranks' chunks together.
Scores score_all(Worker worker, Logits& model, Logits* reference, std::span<const Index> skipped = {});

}  // namespace gptq
