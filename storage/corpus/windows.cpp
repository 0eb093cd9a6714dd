#include "storage/corpus/windows.h"

#include <random>
#include <set>

#include "model/tokenizer/unicode.h"

namespace gptq {
namespace {

constexpr std::size_t kCutReach = 64;

/// Where to cut near `wanted`: before a space if one is close, and never inside a character.
std::size_t cut_point(std::string_view text, std::size_t wanted) {
  const std::size_t space = text.substr(wanted, kCutReach).find_first_of(" \n");
  if (space != std::string_view::npos) return wanted + space;
  return character_start(text, wanted);
}

/// A uniform choice of the passages that it is offered.
class Reservoir {
 public:
  Reservoir(Index count, std::uint64_t seed) : count_(count), random_(seed) {}

  /// Returns the passage that has no place in it any more, if any.
  std::string offer(std::string passage) {
    const std::uint64_t place = random_() % ++offered_;
    if (passages.size() < count_)
      passages.emplace_back().swap(passage);
    else if (place < count_)
      passages[place].swap(passage);
    return passage;
  }

  std::vector<std::string> passages;

 private:
  std::size_t count_;
  std::mt19937_64 random_;
  std::uint64_t offered_ = 0;
};

/// Cuts the text into passages of about `bytes` each, and returns its shorter end.
template <class Take>
std::string cut_passages(Corpus& corpus, std::size_t bytes, Take take) {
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
      take(std::string(passage));
    }
    pending.erase(0, pending.size() - rest.size());
  }
  pending.erase(pending.find_last_not_of(" \n") + 1);
  return pending;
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

Index drop_duplicates(Samples& samples) {
  Samples distinct;
  const auto comes_before = [&](std::size_t a, std::size_t b) { return distinct[a] < distinct[b]; };
  std::set<std::size_t, decltype(comes_before)> places(comes_before);
  for (Tokens& sample : samples) {
    distinct.push_back(std::move(sample));
    if (!places.insert(distinct.size() - 1).second) distinct.pop_back();
  }
  samples.swap(distinct);
  return std::ssize(distinct) - std::ssize(samples);
}

Draw sample_windows(Corpus& corpus, const Tokenizer& tokenizer, WindowShape shape, WindowShape spare,
                    std::uint64_t seed) {
  Reservoir chosen(shape.count, seed);
  Reservoir others(spare.count, ~seed);
  std::string end = cut_passages(corpus, shape.length * kBytesPerToken, [&](std::string passage) {
    if (std::string left = chosen.offer(std::move(passage)); !left.empty()) others.offer(std::move(left));
  });
  chosen.passages.push_back(std::move(end));

  Draw drawn;
  Tokens leftovers;
  const auto has_room = [&] { return std::ssize(drawn.samples) < shape.count; };
  for (std::string& passage : chosen.passages) {
    const Tokens tokens = tokenizer.encode(std::exchange(passage, {}));
    std::span<const Token> rest = tokens;
    if (std::ssize(rest) >= shape.length && has_room())
      drawn.samples.push_back(take_window(rest, tokenizer, shape.length));
    const Index still_wanted = (shape.count - std::ssize(drawn.samples)) * shape.length + spare.tokens();
    if (std::ssize(leftovers) < 2 * still_wanted) leftovers.append_range(rest);
  }
  std::span<const Token> rest = leftovers;
  while (!rest.empty() && has_room()) {
    Tokens window = take_window(rest, tokenizer, shape.length);
    if (std::ssize(window) == shape.length || drawn.samples.empty()) drawn.samples.push_back(std::move(window));
  }

  for (const std::string& passage : others.passages) {
    const Tokens tokens = tokenizer.encode(passage);
    std::span<const Token> unused = tokens;
    if (!unused.empty()) drawn.spare.push_back(take_window(unused, tokenizer, spare.length));
  }
  while (!rest.empty() && std::ssize(drawn.spare) < spare.count && spare.length > 1)
    drawn.spare.push_back(take_window(rest, tokenizer, spare.length));
  return drawn;
}

}  // namespace gptq
