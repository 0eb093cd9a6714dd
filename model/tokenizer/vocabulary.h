#pragma once

#include <string>
#include <unordered_map>

#include "model/description/json.h"
#include "model/description/tokens.h"

namespace gptq {

/// The way back from tokens to text.
class Vocabulary {
 public:
  /// From a tokenizer.json's `model.vocab`, `added_tokens` and `decoder`.
  explicit Vocabulary(const Json& description);

  /// A token's bytes, which may be only part of a character. Empty for a special or unknown token.
  [[nodiscard]] std::string bytes_of(Token token) const;
  /// Whether a text's first word comes with a space that is not part of it.
  [[nodiscard]] bool marks_word_starts() const { return !byte_level_; }

 private:
  bool byte_level_;
  std::unordered_map<Token, std::string> pieces_;
  std::unordered_map<Token, std::string> added_;
};

}  // namespace gptq
