#pragma once

#include <string>
#include <unordered_map>

#include "model/description/json.h"
#include "model/description/tokens.h"

namespace gptq {

/// The `model` of a tokenizer.json whose type is Unigram.
class Unigram {
 public:
  explicit Unigram(const Json& description);

  /// Appends the likeliest tokens of one word, in linear time.
  void encode(std::string_view word, Tokens& tokens) const;

 private:
  static constexpr Token kNone = -1;

  /// A tree of the pieces' bytes.
  std::unordered_map<std::uint64_t, std::uint32_t> children_;  // by node and byte
  std::vector<Token> piece_at_{kNone};
  std::vector<double> scores_;
  Token unknown_;
  double unknown_score_ = 0;
};

}  // namespace gptq
