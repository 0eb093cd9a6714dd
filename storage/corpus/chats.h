#pragma once

// Each conversation is one sample: the ids that transformers' apply_chat_template gives, cut to a window's length.

#include "model/chat/chat_template.h"
#include "storage/corpus/windows.h"

namespace gptq {

/// A uniform choice, in random order: `shape.count` conversations, or as many as hold `tokens` if that is fewer.
/// Memory follows those, not the corpus.
Samples sample_chats(Corpus& corpus, const Tokenizer& tokenizer, const ChatTemplate& layout, WindowShape shape,
                     Index tokens, std::uint64_t seed);

Samples first_chats(Corpus& corpus, const Tokenizer& tokenizer, const ChatTemplate& layout, WindowShape shape);

}  // namespace gptq
