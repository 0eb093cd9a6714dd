#pragma once

#include "model/tokenizer/added_tokens.h"
#include "model/tokenizer/bpe.h"
#include "model/tokenizer/pre_tokenizer.h"

namespace gptq {

/// A tokenizer.json of the byte-level BPE kind. One thread at a time may use it.
class Tokenizer {
 public:
  /// Throws an InputError, naming `source`, for a broken file and for any part that is not implemented.
  static Tokenizer parse(std::string_view json, std::string_view source);

  /// The tokens of valid UTF-8, with nothing put before or after them.
  [[nodiscard]] Tokens encode(std::string_view text) const;

  /// The token that the post-processor puts before every text, if it does.
  [[nodiscard]] std::optional<Token> bos() const { return bos_; }

 private:
  struct NormalForm {
    bool composed;
    bool compatibility;
  };

  explicit Tokenizer(const Json& description);
  void read_normalizer(const Json& description);
  void read_post_processor(const Json& description);

  PreTokenizer pre_tokenizer_;
  Bpe bpe_;
  AddedTokens before_normalizing_;
  AddedTokens after_normalizing_;
  std::vector<NormalForm> normal_forms_;
  std::optional<Token> bos_;
};

}  // namespace gptq
