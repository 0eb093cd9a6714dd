#include "storage/corpus/windows.h"

#include <random>

namespace gptq {
namespace {

constexpr std::size_t kCutReach = 64;

/// Where to cut near `wanted`: before a space if one is close, and never inside a character.
std::size_t cut_point(std::string_view text, std::size_t wanted) {
  const std::size_t space = text.substr(wanted, kCutReach).find_first_of(" \n");
  if (space != std::string_view::npos) return wanted + space;
  while (wanted < text.size() && (static_cast<unsigned char>(text[wanted]) & 0xC0U) == 0x80) ++wanted;
  return wanted;
}

/// A uniform choice of `count` passages of about `bytes` each, in one pass.
std::vector<std::string> sample_passages(Corpus& corpus, std::size_t count, std::size_t bytes, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<std::string> kept;
  std::uint64_t seen = 0;
  std::string pending;
  while (const auto text = corpus.next_text()) {
    pending += *text;
    // Neither how the text was split into lines nor the blank ones at its end may move a cut.
    const std::size_t last_filled = text->find_last_not_of(" \n");
    if (last_filled == std::string::npos) continue;
    const std::size_t blank_end = text->size() - last_filled - 1;
    std::string_view rest = pending;
    while (rest.size() > bytes + kCutReach + blank_end) {
      const std::string_view passage = rest.substr(0, cut_point(rest, bytes));
      rest.remove_prefix(passage.size());
      const std::uint64_t place = random() % ++seen;
      if (kept.size() < count) {
        kept.emplace_back(passage);
      } else if (place < count) {
        kept[place] = passage;
      }
    }
    pending.erase(0, pending.size() - rest.size());
  }
  pending.erase(pending.find_last_not_of(" \n") + 1);
  kept.push_back(pending);
  return kept;
}

/// Takes one window off the front of `tokens`.
Tokens take_window(std::span<const Token>& tokens, const Tokenizer& tokenizer, Index length) {
  const auto bos = tokenizer.bos();
  Tokens window;
  if (bos) window.push_back(*bos);
  for (; !tokens.empty() && std::ssize(window) < length; tokens = tokens.subspan(1)) {
    if (tokens.front() != bos || window.back() != bos) window.push_back(tokens.front());
  }
  if (const auto eos = tokenizer.eos(); eos && window.size() > 1) window.back() = *eos;
  return window;
}

}  // namespace

Samples read_rows(Corpus& corpus, TokenLimits limits, Index count) {
  Samples rows;
  while (std::ssize(rows) < count) {
    auto row = corpus.next_row(limits);
    if (!row) break;
    if (!row->empty()) rows.push_back(std::move(*row));
  }
  return rows;
}

Samples sample_windows(Corpus& corpus, const Tokenizer& tokenizer, WindowShape shape, std::uint64_t seed) {
  Samples windows;
  Tokens leftovers;
  const auto has_room = [&] { return std::ssize(windows) < shape.count; };
  for (const std::string& passage : sample_passages(corpus, shape.count, shape.length * kBytesPerToken, seed)) {
    const Tokens tokens = tokenizer.encode(passage);
    std::span<const Token> rest = tokens;
    if (std::ssize(rest) >= shape.length && has_room()) windows.push_back(take_window(rest, tokenizer, shape.length));
    leftovers.insert(leftovers.end(), rest.begin(), rest.end());
  }
  for (std::span<const Token> rest = leftovers; !rest.empty() && has_room();) {
    Tokens window = take_window(rest, tokenizer, shape.length);
    if (std::ssize(window) == shape.length || windows.empty()) windows.push_back(std::move(window));
  }
  return windows;
}

}  // namespace gptq
