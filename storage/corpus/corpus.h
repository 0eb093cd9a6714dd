#pragma once

#include "model/description/tokens.h"
#include "storage/corpus/records.h"

namespace gptq {

/// What a model can take.
struct TokenLimits {
  Index vocabulary = 0;
  Index context = 0;
};

/// A record's text, or a part of a plain file.
struct TextPiece {
  std::string gap;  ///< The white space that sets it apart from the last piece.
  std::string text;
  bool is_record = false;
};

/// Text, conversations or token ids, from a file or from a folder of files of one kind. Read once, in order.
class Corpus {
 public:
  enum class Kind : std::uint8_t { text, chats, tokens };

  explicit Corpus(Lines lines);
  /// `memory` is the host's budget, which bounds the size of a record.
  explicit Corpus(const fs::path& path, Index memory = std::numeric_limits<Index>::max());

  [[nodiscard]] Kind kind() const { return kind_; }
  /// Where the record that was last returned stands, for messages.
  [[nodiscard]] const std::string& place() const { return place_; }

  // The readers below return nothing at the end of the corpus.
  std::optional<Tokens> next_row(TokenLimits limits);
  /// The next piece of the text. Records and files are set apart by a blank line.
  std::optional<TextPiece> next_piece();
  /// The next piece of the text, with its gap in front.
  std::optional<std::string> next_text();
  /// A list of messages with a `role` and a `content`, whichever form the record has.
  std::optional<Json> next_chat();

 private:
  void find_kind(const fs::path& path);
  std::optional<Json> next_record();

  std::vector<fs::path> files_;  // still to come, the next one last
  Index memory_ = std::numeric_limits<Index>::max();
  std::unique_ptr<Records> records_;
  std::optional<Json> pending_;  // the record that showed the kind
  Kind kind_ = Kind::text;
  std::string place_;
  bool in_new_file_ = false;
  std::size_t last_newlines_ = 2;  // at the end of the text so far
  bool at_start_ = true;
};

}  // namespace gptq
