#pragma once

#include <array>
#include <optional>
#include <string>
#include <unordered_map>

#include "model/description/json.h"
#include "model/description/tokens.h"

namespace gptq {

/// The `model` of a tokenizer.json whose type is BPE.
class Bpe {
 public:
  explicit Bpe(const Json& description);

  /// Appends the tokens of one word, in time n log n.
  void encode(std::string_view word, Tokens& tokens) const;

 private:
  struct Merge {
    std::int32_t rank;
    Token result;
  };

  [[nodiscard]] std::optional<Token> find(std::string_view text) const;
  [[nodiscard]] Tokens characters_of(std::string_view word) const;

  std::unordered_map<std::string, Token> vocabulary_;
  std::unordered_map<std::uint64_t, Merge> merges_;  // by the two tokens that are joined
  std::array<std::optional<Token>, 256> bytes_;      // for characters that have no token
  std::optional<Token> unknown_;
  bool fuse_unknown_;
  bool prefer_whole_words_;
};

}  // namespace gptq
