#pragma once

#include "model/tokens.h"
#include "storage/corpus/lines.h"

namespace gptq {

/// What a model can take.
struct TokenLimits {
  Index vocabulary = 0;
  Index context = 0;
};

/// A file of plain text, or of JSON Lines whose records all have `input_ids` or all have `text`. Read once, in order.
class Corpus {
 public:
  explicit Corpus(Lines lines);

  [[nodiscard]] bool is_tokenized() const { return kind_ == Kind::token_records; }

  /// The next record of a tokenized corpus, or nothing at the end.
  std::optional<Tokens> next_row(TokenLimits limits);

  /// The next piece of the text, or nothing at the end. Records are set apart by a blank line.
  std::optional<std::string> next_text();

 private:
  enum class Kind : std::uint8_t { plain, text_records, token_records };

  std::string_view next_filled_line();

  Lines lines_;
  Kind kind_ = Kind::plain;
  std::string blank_start_;   // of a plain text
  std::string_view pending_;  // the line that showed the kind
  bool at_start_ = true;
};

}  // namespace gptq
