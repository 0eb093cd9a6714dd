#pragma once

#include "model/tokenizer/added_tokens.h"
#include "model/tokenizer/normalizer.h"
#include "model/tokenizer/pre_tokenizer.h"

namespace gptq {

/// The pipeline of a tokenizer.json. One thread at a time may use it.
class Tokenizer {
 public:
  /// Appends the tokens of one word.
  using WordModel = std::function<void(std::string_view, Tokens&)>;

  /// Throws an InputError, naming `source`, for a broken file and for any part that is not implemented.
  static Tokenizer parse(std::string_view json, std::string_view source);
  /// Like `parse`, from JSON that is parsed already. With a `model`, the description needs none.
  static Tokenizer build(const Json& description, std::string_view source, const WordModel& model = {});

  /// The tokens of valid UTF-8, with nothing put before or after them. Without `finds_specials`, the name of a
  /// special token is text like any other.
  [[nodiscard]] Tokens encode(std::string_view text, bool finds_specials = true) const;

  /// The tokens that the post-processor puts before and after every text, if it does.
  [[nodiscard]] std::optional<Token> bos() const { return bos_; }
  [[nodiscard]] std::optional<Token> eos() const { return eos_; }

 private:
  Tokenizer(const Json& description, WordModel model);
  void read_post_processor(const Json& description);

  Normalizer normalizer_;
  PreTokenizer pre_tokenizer_;
  WordModel model_;
  AddedTokens before_normalizing_;
  AddedTokens after_normalizing_;
  std::optional<Token> bos_;
  std::optional<Token> eos_;
};

}  // namespace gptq
