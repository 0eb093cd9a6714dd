#include "storage/corpus/test_text.h"

#include "storage/io/digest.h"

namespace gptq {
namespace {

constexpr Index kStartBytes = 2 * kMiB;
constexpr Index kC4Documents = 1100;

TestText::Known recognize(std::string_view start, const std::string& name) {
  using enum TestText::Known;
  const std::string file = lower_case(fs::path(name).filename());
  const std::size_t first_word = std::min(start.size(), start.find_first_not_of(" \n"));
  const std::string_view title = start.substr(first_word, start.find('\n', first_word) - first_word);
  const bool is_indented = first_word > 0 && start[first_word - 1] == ' ';
  if (is_indented && title.starts_with("= ") && title.ends_with(" = "))
    return start.find(" <unk> ") == std::string_view::npos ? wikitext : wikitext_with_unknowns;
  if (file == "ptb" || file.starts_with("ptb.")) return ptb;
  return file == "c4" || file.starts_with("c4-") ? c4 : other;
}

}  // namespace

TestText::TestText(Corpus& corpus, const std::string& name) : corpus_(corpus) {
  std::string start;
  while (std::ssize(start) < kStartBytes) {
    auto piece = corpus.next_piece();
    if (!piece) break;
    start += piece->gap + piece->text;
    has_records_ = piece->is_record;
    start_.push_back(std::move(*piece));
  }
  start.resize(std::min<std::size_t>(kStartBytes, start.find_last_not_of('\n') + 1));
  fingerprint_ = Digest().add(start).hex();
  known_ = recognize(start, name);
  if (known_ == Known::c4 && !has_records_) known_ = Known::other;
}

std::optional<TextPiece> TestText::next_piece() {
  if (start_.empty()) return corpus_.next_piece();
  TextPiece piece = std::move(start_.front());
  start_.pop_front();
  return piece;
}

std::optional<std::string> TestText::next_as_it_is() {
  const auto piece = next_piece();
  return piece ? std::optional(piece->gap + piece->text) : std::nullopt;
}

std::optional<std::string> TestText::next_as_in_papers() {
  if (known_ == Known::other) return next_as_it_is();
  auto piece = known_ == Known::c4 && rows_ == kC4Documents ? std::nullopt : next_piece();
  if (!piece) return std::nullopt;
  if (piece->is_record) return join_row(piece->text, true);
  while (!piece->text.ends_with('\n')) {  // the rest of a long line
    const auto more = next_piece();
    if (!more) break;
    piece->text += more->gap + more->text;
  }
  std::string text;
  for (std::string_view rest = piece->text; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    if (!line.empty()) text += join_row(line, false);  // the published files have a space on their blank lines
    rest.remove_prefix(std::min(rest.size(), line.size() + 1));
  }
  return text;
}

// A row of WikiText is a line with its newline, or empty if the line is blank. One of PTB has no space at its ends.
std::string TestText::join_row(std::string_view row, bool is_record) {
  const bool is_wikitext = known_ != Known::ptb && known_ != Known::c4;
  std::string gap = rows_++ == 0 ? "" : is_wikitext ? "\n\n" : " ";
  if (is_record) return gap + std::string(row);
  const std::size_t first = row.find_first_not_of(" \t");
  if (first == std::string_view::npos) return gap;
  return gap + (is_wikitext ? std::string(row) + '\n'
                            : std::string(row.substr(first, row.find_last_not_of(" \t") + 1 - first)));
}

}  // namespace gptq
