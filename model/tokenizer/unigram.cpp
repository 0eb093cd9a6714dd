#include "model/tokenizer/unigram.h"

#include "kernels/core/error.h"
#include "model/tokenizer/unicode.h"

namespace gptq {
namespace {

constexpr std::size_t kLongestPiece = 1024;
constexpr double kUnknownPenalty = 10;

std::uint64_t edge(std::uint32_t node, char byte) {
  return std::uint64_t{node} << 8U | static_cast<unsigned char>(byte);
}

}  // namespace

Unigram::Unigram(const Json& description) : unknown_(token_id(description.at("unk_id"))) {
  if (description.value("byte_fallback", false)) throw InputError("Unigram with 'byte_fallback' is not implemented");
  for (const Json& entry : description.at("vocab")) {
    const auto& piece = entry.at(0).get_ref<const std::string&>();
    if (piece.size() > kLongestPiece) throw InputError("a piece is longer than {} bytes", kLongestPiece);
    std::uint32_t node = 0;
    for (const char byte : piece) {
      node = children_.try_emplace(edge(node, byte), piece_at_.size()).first->second;
      if (node == piece_at_.size()) piece_at_.push_back(kNone);
    }
    piece_at_[node] = static_cast<Token>(scores_.size());
    scores_.push_back(entry.at(1));
  }
  if (scores_.empty()) throw InputError("its vocabulary is empty");
  unknown_score_ = std::ranges::min(scores_) - kUnknownPenalty;
}

void Unigram::encode(std::string_view word, Tokens& tokens) const {
  struct Path {
    double score = 0;
    std::size_t start = 0;  ///< Where its last token starts.
    Token token = kNone;
  };
  std::vector<Path> best(word.size() + 1);
  for (std::string_view rest = word; !rest.empty();) {
    const std::size_t start = word.size() - rest.size();
    const std::size_t next = start + pop_character(rest).size();
    const auto offer = [&](std::size_t end, Token token, double score) {
      if (best[end].token == kNone || best[start].score + score > best[end].score)
        best[end] = {best[start].score + score, start, token};
    };
    bool is_known = false;
    std::uint32_t node = 0;
    for (std::size_t end = start + 1; end <= word.size(); ++end) {
      const auto child = children_.find(edge(node, word[end - 1]));
      if (child == children_.end()) break;
      node = child->second;
      if (piece_at_[node] == kNone) continue;
      offer(end, piece_at_[node], scores_[piece_at_[node]]);
      is_known |= end == next;
    }
    if (!is_known) offer(next, unknown_, unknown_score_);
  }

  const Index first = std::ssize(tokens);
  for (std::size_t end = word.size(); end > 0; end = best[end].start) {
    const bool fuses = best[end].token == unknown_ && std::ssize(tokens) > first && tokens.back() == unknown_;
    if (!fuses) tokens.push_back(best[end].token);
  }
  std::reverse(tokens.begin() + first, tokens.end());
}

}  // namespace gptq
