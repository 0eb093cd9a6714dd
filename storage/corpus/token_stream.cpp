#include "storage/corpus/token_stream.h"

#include "model/tokenizer/unicode.h"

namespace gptq {
namespace {

constexpr std::size_t kPieceBytes = std::size_t{256} * 1024;
constexpr std::size_t kOverlapBytes = std::size_t{16} * 1024;
/// Only one endless word has no place within so much text where its tokens are settled.
constexpr std::size_t kLongestUncut = 2 * kPieceBytes;

}  // namespace

void TokenStream::fill(Tokens& tokens, Index count) {
  while (!ended_ && std::ssize(tokens) < count) read_more(tokens);
}

void TokenStream::take_text(std::size_t bytes) {
  while (!ended_ && text_.size() < bytes) {
    if (taken_ == piece_.size()) {
      auto piece = source_();
      ended_ = !piece;
      piece_ = std::move(piece).value_or("");
      taken_ = 0;
    }
    const std::size_t end = character_start(piece_, std::min(piece_.size(), taken_ + bytes - text_.size()));
    text_.append(piece_, taken_, end - taken_);
    taken_ = end;
  }
}

// Cutting a text changes the tokens near the cut. So pieces overlap, and one takes over from the other in the middle of
// the overlap, provided that they agree there.
void TokenStream::read_more(Tokens& tokens) {
  take_text(std::max(kPieceBytes, 2 * text_.size()));
  const Tokens whole = tokenizer_.encode(text_, finds_specials_);
  if (ended_) {
    tokens.insert(tokens.end(), whole.begin() + std::min(given_, std::ssize(whole)), whole.end());
    return;
  }
  const std::size_t cut = character_start(text_, text_.size() - kOverlapBytes);
  const Tokens overlap = tokenizer_.encode(std::string_view(text_).substr(cut), finds_specials_);
  const Index agreed =
      std::mismatch(overlap.rbegin(), overlap.rend(), whole.rbegin(), whole.rend()).first - overlap.rbegin();
  const Index held_back = std::ssize(overlap) / 2;
  const bool agrees = held_back > 0 && 2 * agreed >= 3 * held_back;
  if ((!agrees && text_.size() < kLongestUncut) || given_ + held_back > std::ssize(whole)) return;
  tokens.insert(tokens.end(), whole.begin() + given_, whole.end() - held_back);
  given_ = std::ssize(overlap) - held_back;
  text_.erase(0, cut);
}

Tokens tokens_of(std::string text, const Tokenizer& tokenizer, bool finds_specials, Index most) {
  std::optional<std::string> only(std::move(text));
  Tokens tokens;
  TokenStream([&] { return std::exchange(only, std::nullopt); }, tokenizer, finds_specials).fill(tokens, most);
  tokens.resize(std::min(std::ssize(tokens), most));
  return tokens;
}

}  // namespace gptq
