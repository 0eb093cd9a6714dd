#pragma once

#include <unordered_set>

#include "model/chat/chat_template.h"
#include "storage/corpus/windows.h"

namespace gptq {

/// Makes one sample of each conversation: the ids that transformers' apply_chat_template gives, cut to a length.
class ChatCutter {
 public:
  struct Sample {
    Tokens tokens;
    Index whole_length = 0;  ///< The length of the conversation before it was cut.
  };

  /// The tokenizer and the template must outlive it.
  ChatCutter(const Tokenizer& tokenizer, const ChatTemplate& layout, Index length, Repeats repeats = Repeats::avoided)
      : tokenizer_(tokenizer), layout_(layout), length_(length), repeats_(repeats) {}

  /// A conversation that is too long loses its end. But if over half of what is left would be the start of an earlier
  /// one, such as a system prompt, it loses the middle of that part first. `place` is for messages.
  Sample cut(const Json& messages, const std::string& place);

  [[nodiscard]] Repeats repeats() const { return repeats_; }

 private:
  Index note_starts(const Tokens& tokens);

  const Tokenizer& tokenizer_;
  const ChatTemplate& layout_;
  Index length_;
  Repeats repeats_;
  std::unordered_set<std::size_t> starts_;  // hashes of the first tokens of earlier conversations, at many lengths
};

/// How much of some conversations did not fit their samples.
class CutTokens {
 public:
  void add(const ChatCutter::Sample& sample);
  /// Logs how much was cut, unless it is nothing.
  void log() const;

 private:
  Index chats_ = 0;
  Index cut_chats_ = 0;
  Index tokens_ = 0;
  Index cut_tokens_ = 0;
};

/// A uniform choice, in random order: `count` conversations, or as many as hold `tokens` if that is fewer, and then
/// `spare` more. Memory follows those, not the corpus.
struct ChatQuota {
  Index count = 0;
  Index tokens = 0;
  Index spare = 0;
};

struct DrawnChats {
  std::vector<ChatCutter::Sample> chats;
  Index within_quota = 0;  ///< How many of the samples are within the quota. The spare ones come after them.
  Index duplicates = 0;    ///< How many duplicate conversations were passed over.
};

DrawnChats sample_chats(Corpus& corpus, ChatCutter& cutter, ChatQuota quota, std::uint64_t seed);

}  // namespace gptq
