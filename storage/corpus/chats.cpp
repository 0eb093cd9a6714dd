#include "storage/corpus/chats.h"

#include <spdlog/spdlog.h>

#include <map>
#include <random>
#include <ranges>
#include <set>

#include "kernels/core/error.h"
#include "storage/corpus/token_stream.h"

namespace gptq {
namespace {

std::size_t hash_of(std::span<const Token> tokens) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes()});
}

}  // namespace

/// Returns how many of the tokens an earlier conversation starts with, to within a step.
Index ChatCutter::note_starts(const Tokens& tokens) {
  constexpr std::size_t kMostStarts = std::size_t{1} << 17;  // so that memory does not follow the corpus
  const Index step = std::clamp<Index>(length_ / 8, 1, 16);
  Index shared = 0;
  std::size_t hash = 0;
  for (Index end = step; end <= std::ssize(tokens); end += step) {
    hash = 31 * hash + hash_of(std::span(tokens).subspan(end - step, step));
    if (starts_.contains(hash)) shared = end;
    if (starts_.size() < kMostStarts) starts_.insert(hash);
  }
  return shared;
}

ChatCutter::Sample ChatCutter::cut(const Json& messages, const std::string& place) try {
  if (messages.empty()) return {};
  const Tokens all = tokens_of(layout_.render(messages), tokenizer_);
  Sample sample{.whole_length = std::ssize(all)};
  const Index shared = 2 * sample.whole_length > length_ && repeats_ == Repeats::avoided ? note_starts(all) : 0;
  Index start = 0;
  if (sample.whole_length > length_ && 2 * shared > length_) {
    const Index kept = std::max<Index>(length_ / 8, 1);  // at either end of the shared part
    sample.tokens.assign(all.begin(), all.begin() + kept);
    start = std::max(kept, shared - kept);
  }
  sample.tokens.append_range(all | std::views::drop(start) | std::views::take(length_ - std::ssize(sample.tokens)));
  return sample;
} catch (const InputError& error) {
  throw InputError("{}: {}", place, error.what());
}

void CutTokens::add(const ChatCutter::Sample& sample) {
  const Index cut = sample.whole_length - std::ssize(sample.tokens);
  ++chats_;
  cut_chats_ += cut > 0 ? 1 : 0;
  tokens_ += sample.whole_length;
  cut_tokens_ += cut;
}

void CutTokens::log() const {
  if (cut_tokens_ == 0) return;
  spdlog::info("{} of {} conversations are longer than --seq-len, so {} of their {} tokens ({:.0f}%) are cut",
               cut_chats_, chats_, cut_tokens_, tokens_,
               100 * static_cast<double>(cut_tokens_) / static_cast<double>(tokens_));
}

// Each conversation draws a lot, and the lowest are kept. Only those that get in for a while are tokenized.
DrawnChats sample_chats(Corpus& corpus, ChatCutter& cutter, ChatQuota quota, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::multimap<std::uint64_t, ChatCutter::Sample> kept;
  std::multimap<std::uint64_t, ChatCutter::Sample> spare;
  std::set<std::size_t> met;  // hashes of conversations and of their samples
  const auto is_new = [&](std::size_t hash) { return cutter.repeats() == Repeats::kept || met.insert(hash).second; };
  DrawnChats drawn;
  Index held = 0;
  while (const auto messages = corpus.next_chat()) {
    const std::uint64_t lot = random();
    const bool misses_quota = (held >= quota.tokens || std::ssize(kept) >= quota.count) && lot > kept.rbegin()->first;
    if (misses_quota && std::ssize(spare) >= quota.spare && (spare.empty() || lot > spare.rbegin()->first)) continue;
    const bool is_new_chat = is_new(std::hash<Json>()(*messages));
    ChatCutter::Sample chat = is_new_chat ? cutter.cut(*messages, corpus.place()) : ChatCutter::Sample{};
    if (messages->empty() || (is_new_chat && chat.tokens.empty())) continue;
    if (!is_new_chat || !is_new(hash_of(chat.tokens))) {
      ++drawn.duplicates;
      continue;
    }
    held += std::ssize(kept.emplace(lot, std::move(chat))->second.tokens);
    while (std::ssize(kept) > quota.count || held - std::ssize(kept.rbegin()->second.tokens) >= quota.tokens)
      held -= std::ssize(spare.insert(kept.extract(std::prev(kept.end())))->second.tokens);
    while (std::ssize(spare) > quota.spare) spare.erase(std::prev(spare.end()));
  }
  drawn.within_quota = std::ssize(kept);
  for (auto* chats : {&kept, &spare}) drawn.chats.append_range(*chats | std::views::values | std::views::as_rvalue);
  return drawn;
}

}  // namespace gptq
