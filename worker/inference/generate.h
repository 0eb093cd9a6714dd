#pragma once

#include <random>

#include "worker/inference/decoder.h"
#include "worker/inference/scores.h"

namespace gptq {

struct Sampling {
  double temperature = 0;  ///< Zero always takes the likeliest token.
  double top_p = 1;        ///< Only the likeliest tokens that have this much probability together are drawn from.
  std::uint64_t seed = 0;
};

/// Continues one text, a token at a time.
class Generator {
 public:
  /// Reads the prompt, which must not be empty. The decoder must have room for it and all the tokens that are asked
  /// for.
  Generator(Backend& backend, Decoder& decoder, const Tokens& prompt, Sampling sampling);

  Token next();
  /// Adds the loss of the token that was returned last to `scores`.
  void score(Scores& scores) const;

 private:
  [[nodiscard]] Token draw(std::vector<float> logits);

  Backend& backend_;
  Decoder& decoder_;
  Sampling sampling_;
  std::mt19937_64 random_;
  DeviceMatrix logits_;
  Tokens unread_;
};

/// A uniform number in [0, 1). The standard's distributions are not used, as they differ from one library to another.
inline float uniform_of(std::uint32_t random_bits) {
  return static_cast<float>(random_bits >> 8U) * 0x1p-24F;
}

}  // namespace gptq
