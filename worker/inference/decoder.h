#pragma once

#include "worker/activations/embedder.h"

namespace gptq {

/// A whole model on the device, and what its mixers remember of some texts that grow together.
class Decoder {
 public:
  /// With one text, memory bandwidth is the limit, so the weights stay packed. With many, arithmetic is, so they are
  /// unpacked.
  enum class Texts : std::uint8_t { one, many };

  /// Collective. For texts of up to `longest` tokens. `model` and `feed` must outlive it.
  Decoder(Worker worker, const Architecture& model, const QuantizationLayout& layout, WeightFeed& feed, Index longest,
          Texts texts);

  /// Empties the caches, and makes room for so many texts.
  void start(Index texts);
  /// Appends an equal share of `tokens` to each text, and returns the f32 logits for each text's next token. With many
  /// texts, a share is one token.
  DeviceMatrix step(const Tokens& tokens);

  /// The weights that one token has to read.
  [[nodiscard]] Index bytes_per_token() const { return bytes_per_token_; }

 private:
  struct Part {
    Stage stage;
    StageWeights weights;
    MixerCache cache;
  };

  /// Runs a router and its experts, which are looked up in `layer`.
  void run_mixture(std::span<const Part> layer, const Part& router, DeviceView residual) const;

  Backend& backend_;
  const Architecture& model_;
  WeightFeed& feed_;
  Index longest_;
  Texts kind_;
  Forward forward_;
  Embedder embedder_;
  std::vector<std::vector<Part>> layers_;
  Part head_;
  Index bytes_per_token_ = 0;
  Index texts_ = 0;
  Index length_ = 0;  // of each text so far
};

}  // namespace gptq
