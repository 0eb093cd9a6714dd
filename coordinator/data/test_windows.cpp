#include "coordinator/data/test_windows.h"

#include <spdlog/spdlog.h>

#include "coordinator/data/calibration.h"
#include "storage/corpus/data_sets.h"

namespace gptq {
namespace {

constexpr Index kC4Windows = 256;

/// A round has enough tokens that a rank's products take longer than reading the weights again.
Index tokens_in_round(const Resources& resources) {
  const Index chunks = resources.traits.kind == DeviceKind::cpu ? 4 * std::max(2, resources.threads) : 64;
  return chunks * resources.traits.chunk_tokens * resources.ranks;
}

const char* name_of(TestText::Known known) {
  constexpr std::array kNames{"other", "WikiText", "WikiText, pre-tokenized", "PTB", "C4"};
  return kNames[static_cast<std::size_t>(known)];
}

}  // namespace

void to_json(OrderedJson& json, const Windows& windows) {
  json = OrderedJson::array({windows.samples, windows.skipped});
}

void from_json(const OrderedJson& json, Windows& windows) {
  windows = {json.at(0), json.at(1)};
}

TestWindows::TestWindows(const EvalOptions& options, Protocol protocol, ModelFiles& files, TokenLimits limits,
                         const Resources& resources)
    : resources_(resources), vocabulary_(limits.vocabulary), facts_{{"protocol", protocol.name}} {
  const bool is_named = is_data_set(options.text);
  if (!is_named && !fs::exists(options.text))
    throw InputError("--text: '{}' is not a file or folder, nor one of c4, wikitext2 and ptb", options.text);
  protocol.length = window_length(options.length, protocol.length, limits.context);
  const Index c4_tokens =
      std::max(options.windows.value_or(0), kC4Windows) * std::max(protocol.length, kProtocols[0].length);
  Corpus corpus =
      is_named ? open_data_set(options.text, Split::test, c4_tokens) : Corpus(options.text, resources.host_budget);

  if (corpus.kind() == Corpus::Kind::text) {
    cut_text(options, protocol, corpus, read_tokenizer(files));
  } else if (options.protocol != kProtocols[0].name) {
    throw InputError("--protocol {} cuts a text, but each record of {} is a window as it is", options.protocol,
                     options.text);
  } else {
    const bool has_chats = corpus.kind() == Corpus::Kind::chats;
    if (has_chats) cut_chats(options, protocol.length, corpus, files);
    while (!has_chats && count_ != options.windows) {
      Samples next = read_rows(corpus, limits, 1);
      if (next.empty()) break;
      add(std::move(next.front()), 0);
    }
    facts_ = {{"protocol", "records"},
              {"text", has_chats ? "conversations" : "input_ids"},
              {"text_fingerprint", digest_.hex()}};
  }
  if (scored_ == 0) throw InputError("{} has no window of two tokens or more to score", options.text);
  facts_.update({{"token_fingerprint", digest_.hex()}, {"seq_len", longest_}, {"windows", count_}});
}

void TestWindows::cut_text(const EvalOptions& options, Protocol protocol, Corpus& corpus, const Tokenizer& tokenizer) {
  TestText text(corpus, options.text);
  facts_.update({{"text", name_of(text.known_as())}, {"text_fingerprint", text.fingerprint()}});
  if (text.known_as() == TestText::Known::wikitext_with_unknowns &&
      (options.protocol != "all" || protocol.name == kProtocols[0].name)) {
    spdlog::warn(
        "{} is the pre-tokenized WikiText, with <unk> for its rare words. Published perplexities are on wiki.test.raw, "
        "which '--text wikitext2' fetches.",
        options.text);
  }
  if (text.known_as() == TestText::Known::c4) protocol.most_windows = std::min(protocol.most_windows, kC4Windows);
  protocol.most_windows = options.windows.value_or(protocol.most_windows);
  if (protocol.stride > 0) protocol.stride = options.stride.value_or(protocol.stride);
  if (protocol.stride > 0 && options.stride > protocol.length)
    throw InputError("--stride is {}, but a window has only {} tokens", options.stride.value(), protocol.length);
  cut_windows(text, tokenizer, protocol, [&](Tokens window, Index skipped) { add(std::move(window), skipped); });
}

void TestWindows::cut_chats(const EvalOptions& options, Index length, Corpus& corpus, ModelFiles& files) {
  const Tokenizer tokenizer = read_tokenizer(files);
  const ChatTemplate layout = read_chat_template(files);
  ChatCutter cutter(tokenizer, layout, length);
  CutTokens cut;
  while (count_ != options.windows) {
    const auto messages = corpus.next_chat();
    if (!messages) break;
    ChatCutter::Sample chat = cutter.cut(*messages, corpus.place());
    if (chat.tokens.empty()) continue;
    cut.add(chat);
    add(std::move(chat.tokens), 0);
  }
  cut.log();
}

void TestWindows::add(Tokens window, Index skipped) {
  check_samples({window}, "the text", vocabulary_);
  const Index length = std::ssize(window);
  if (tokens_.empty()) tokens_.push_back(0);
  // Full rounds give all ranks as many windows.
  if (tokens_.back() >= tokens_in_round(resources_) && std::ssize(last_round_.samples) % resources_.ranks == 0) {
    if (!earlier_rounds_) earlier_rounds_.emplace(File::anonymous(resources_.scratch));
    const std::string stored = OrderedJson(std::exchange(last_round_, {})).dump();
    earlier_rounds_->write(offsets_.back(), bytes_of(stored));
    offsets_.push_back(offsets_.back() + std::ssize(stored));
    tokens_.push_back(0);
  }
  digest_.add(fmt::format("{} {}", length, skipped)).add(std::as_bytes(std::span(window)));
  ++count_;
  scored_ += length - 1 - skipped;
  longest_ = std::max(longest_, length);
  tokens_.back() += length;
  last_round_.samples.push_back(std::move(window));
  last_round_.skipped.push_back(skipped);
}

Windows TestWindows::round(std::size_t number) const {
  if (number + 1 == tokens_.size()) return last_round_;
  return OrderedJson::parse(
      earlier_rounds_.value().read_string(offsets_[number], offsets_[number + 1] - offsets_[number]));
}

}  // namespace gptq
