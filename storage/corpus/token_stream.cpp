#include "storage/corpus/token_stream.h"

namespace gptq {
namespace {

constexpr std::size_t kPieceBytes = std::size_t{256} * 1024;
constexpr std::size_t kOverlapBytes = std::size_t{16} * 1024;

}  // namespace

void TokenStream::fill(Tokens& tokens, Index count) {
  while (!ended_ && std::ssize(tokens) < count) read_more(tokens);
}

// Cutting a text changes the tokens near the cut. So pieces overlap, and one takes over from the other in the middle of
// the overlap, provided that they agree there.
void TokenStream::read_more(Tokens& tokens) {
  for (const std::size_t wanted = std::max(kPieceBytes, 2 * text_.size()); !ended_ && text_.size() < wanted;) {
    const auto piece = source_();
    ended_ = !piece;
    if (piece) text_ += *piece;
  }
  const Tokens whole = tokenizer_.encode(text_, finds_specials_);
  if (ended_) {
    tokens.insert(tokens.end(), whole.begin() + std::min(given_, std::ssize(whole)), whole.end());
    return;
  }
  std::size_t cut = text_.size() - kOverlapBytes;
  while ((static_cast<unsigned char>(text_[cut]) & 0xC0U) == 0x80) ++cut;
  const Tokens overlap = tokenizer_.encode(std::string_view(text_).substr(cut), finds_specials_);
  const Index agreed =
      std::mismatch(overlap.rbegin(), overlap.rend(), whole.rbegin(), whole.rend()).first - overlap.rbegin();
  const Index held_back = std::ssize(overlap) / 2;
  if (held_back == 0 || 2 * agreed < 3 * held_back || given_ + held_back > std::ssize(whole)) return;
  tokens.insert(tokens.end(), whole.begin() + given_, whole.end() - held_back);
  given_ = std::ssize(overlap) - held_back;
  text_.erase(0, cut);
}

}  // namespace gptq
