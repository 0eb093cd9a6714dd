#include "storage/corpus/protocols.h"

#include "model/tokenizer/unicode.h"
#include "storage/corpus/token_stream.h"

namespace gptq {
namespace {

void cut_records(TestText& text, const Tokenizer& tokenizer, const Protocol& protocol, const WindowSink& sink) {
  constexpr Index kLongestLeftOut = 50;  // characters
  for (Index windows = 0; windows < protocol.most_windows;) {
    auto record = text.next_piece();
    if (!record) return;
    if (count_characters(record->text) <= kLongestLeftOut) continue;
    Tokens tokens = tokens_of(std::move(record->text), tokenizer, protocol.as_in_papers, protocol.length);
    if (tokens.empty()) continue;
    sink(std::move(tokens), 0);
    ++windows;
  }
}

}  // namespace

void cut_windows(TestText& text, const Tokenizer& tokenizer, const Protocol& protocol, const WindowSink& sink) {
  if (protocol.splits_records && text.has_records()) return cut_records(text, tokenizer, protocol, sink);
  TokenStream stream([&] { return protocol.as_in_papers ? text.next_as_in_papers() : text.next_as_it_is(); }, tokenizer,
                     protocol.as_in_papers);
  const auto bos = protocol.bos == Protocol::Bos::never ? std::nullopt : tokenizer.bos();
  const Index stride = protocol.stride > 0 ? std::min(protocol.stride, protocol.length) : protocol.length;
  Tokens tokens;
  stream.fill(tokens, 1);
  if (bos && !tokens.empty() && tokens.front() != bos) tokens.insert(tokens.begin(), *bos);

  Index scored = 0;  // of the window's tokens, by the last one
  for (Index windows = 0; windows < protocol.most_windows; ++windows) {
    stream.fill(tokens, protocol.length);
    const Index size = std::min(protocol.length, std::ssize(tokens));
    if (size <= std::max<Index>(scored, 1) || (size < protocol.length && windows > 0 && !protocol.keeps_last)) return;
    Tokens window(tokens.begin(), tokens.begin() + size);
    if (bos && protocol.bos == Protocol::Bos::opens_every_window) window.front() = *bos;
    sink(std::move(window), protocol.scores_half ? size / 2 : std::max<Index>(scored - 1, 0));
    tokens.erase(tokens.begin(), tokens.begin() + std::min(stride, size));
    scored = size - stride;
  }
}

}  // namespace gptq
