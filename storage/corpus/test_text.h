#pragma once

#include <deque>

#include "storage/corpus/corpus.h"

namespace gptq {

/// A corpus of text that is to be scored, and what its start tells of it.
class TestText {
 public:
  enum class Known : std::uint8_t { other, wikitext, wikitext_with_unknowns, ptb, c4 };

  /// `name` is the data set's or the file's.
  TestText(Corpus& corpus, const std::string& name);

  /// Of its first 2 MiB, whatever the tokenizer and the protocol.
  [[nodiscard]] const std::string& fingerprint() const { return fingerprint_; }
  [[nodiscard]] Known known_as() const { return known_; }
  [[nodiscard]] bool has_records() const { return has_records_; }

  // Each returns nothing at the end. A text is read in one of these ways only.
  std::optional<TextPiece> next_piece();
  /// As Corpus::next_text.
  std::optional<std::string> next_as_it_is();
  /// The same, but a known data set is first split into the rows that the `datasets` library gives, and those are
  /// joined as in the GPTQ paper's code.
  std::optional<std::string> next_as_in_papers();

 private:
  std::string join_row(std::string_view row, bool is_record);

  Corpus& corpus_;
  std::deque<TextPiece> start_;
  std::string fingerprint_;
  Known known_ = Known::other;
  bool has_records_ = false;
  Index rows_ = 0;
};

}  // namespace gptq
