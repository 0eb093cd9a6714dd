#pragma once

#include <functional>

#include "model/tokenizer/tokenizer.h"

namespace gptq {

/// The tokens that a text has as a whole, in memory that does not grow with it.
class TokenStream {
 public:
  /// Gives the next piece of the text, or nothing at its end.
  using Source = std::function<std::optional<std::string>()>;

  TokenStream(Source source, const Tokenizer& tokenizer, bool finds_specials)
      : source_(std::move(source)), tokenizer_(tokenizer), finds_specials_(finds_specials) {}

  /// Appends to `tokens` until they are `count` at least, or the text has ended.
  void fill(Tokens& tokens, Index count);

 private:
  void take_text(std::size_t bytes);
  void read_more(Tokens& tokens);

  Source source_;
  const Tokenizer& tokenizer_;
  bool finds_specials_;
  std::string piece_;
  std::size_t taken_ = 0;  // of `piece_`
  std::string text_;
  Index given_ = 0;  // of the tokens of `text_`
  bool ended_ = false;
};

/// Up to `most` of a text's tokens. A long text takes far less memory so than in Tokenizer::encode.
Tokens tokens_of(std::string text, const Tokenizer& tokenizer, bool finds_specials = true,
                 Index most = std::numeric_limits<Index>::max());

}  // namespace gptq
