#pragma once

#include "worker/hidden_states.h"

namespace gptq {

/// A model's last hidden states and its head, which give logits for a few rows of one chunk after another.
/// An encoder's are its normed states.
class Logits {
 public:
  Logits(Backend& backend, const Architecture& model, HiddenStates& states, StageWeights head);

  [[nodiscard]] const std::vector<Chunk>& chunks() const { return states_.chunks(); }
  [[nodiscard]] bool is_encoder() const { return head_.linears.empty(); }
  [[nodiscard]] Index rows_at_once() const { return buffer_.rows; }
  /// Stays at the last.
  void next_chunk();
  DeviceView of(Range rows);

 private:
  Stage head_;
  HiddenStates& states_;
  StageWeights weights_;
  ChunkPass residual_;
  DeviceMatrix buffer_;
  std::size_t visited_ = 0;
  DeviceView chunk_;
};

/// Sums, in nats. An encoder has no `loss`; the others are the squares of the reference's states and of the difference.
struct Scores {
  double loss = 0;  ///< Over every token but a sample's first.
  double reference_loss = 0;
  double divergence = 0;  ///< Over every position.
};

/// For each of this rank's chunks. Without a reference, the model is its own.
std::vector<Scores> score_chunks(Backend& backend, Logits& model, Logits* reference);

/// Collective.
Scores sum_over_ranks(Worker worker, const std::vector<Scores>& chunks);

/// The perplexity and the tokens scored, and with `compared` also the reference's perplexity and the KL.
/// For an encoder, the relative error of its states.
OrderedJson summarize(const Architecture& model, const Scores& sums, const Samples& samples, bool compared);

}  // namespace gptq
