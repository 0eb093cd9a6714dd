#include "storage/corpus/chats.h"

#include <map>
#include <random>

#include "kernels/error.h"

namespace gptq {
namespace {

Tokens tokens_of(const Json& messages, const Corpus& corpus, const Tokenizer& tokenizer, const ChatTemplate& layout,
                 Index length) {
  if (messages.empty()) return {};
  try {
    const Tokens tokens = tokenizer.encode(layout.render(messages));
    return {tokens.begin(), tokens.begin() + std::min(length, std::ssize(tokens))};
  } catch (const InputError& error) {
    throw InputError("{}: {}", corpus.place(), error.what());
  }
}

}  // namespace

// Each conversation draws a lot, and the lowest are kept. Only those that get in for a while are tokenized.
Samples sample_chats(Corpus& corpus, const Tokenizer& tokenizer, const ChatTemplate& layout, WindowShape shape,
                     Index tokens, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::multimap<std::uint64_t, Tokens> kept;
  Index held = 0;
  while (const auto messages = corpus.next_chat()) {
    const std::uint64_t lot = random();
    if ((held >= tokens || std::ssize(kept) >= shape.count) && lot > kept.rbegin()->first) continue;
    Tokens chat = tokens_of(*messages, corpus, tokenizer, layout, shape.length);
    if (chat.empty()) continue;
    held += std::ssize(kept.emplace(lot, std::move(chat))->second);
    while (std::ssize(kept) > shape.count || held - std::ssize(kept.rbegin()->second) >= tokens)
      held -= std::ssize(kept.extract(std::prev(kept.end())).mapped());
  }
  Samples samples;
  for (auto& [lot, chat] : kept) samples.push_back(std::move(chat));
  return samples;
}

Samples first_chats(Corpus& corpus, const Tokenizer& tokenizer, const ChatTemplate& layout, WindowShape shape) {
  Samples samples;
  while (std::ssize(samples) < shape.count) {
    const auto messages = corpus.next_chat();
    if (!messages) break;
    if (Tokens chat = tokens_of(*messages, corpus, tokenizer, layout, shape.length); !chat.empty())
      samples.push_back(std::move(chat));
  }
  return samples;
}

}  // namespace gptq
