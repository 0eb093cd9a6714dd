#include "model/tokenizer/bpe.h"

#include <queue>
#include <tuple>

#include "kernels/core/error.h"
#include "model/tokenizer/unicode.h"

namespace gptq {
namespace {

std::uint64_t pair_of(Token left, Token right) {
  return static_cast<std::uint64_t>(left) << 32U | static_cast<std::uint32_t>(right);
}

/// Merges are written as "a b" or as ["a", "b"].
std::pair<std::string, std::string> sides_of(const Json& merge) {
  if (!merge.is_string()) return {merge.at(0), merge.at(1)};
  const auto& both = merge.get_ref<const std::string&>();
  const std::size_t space = both.find(' ');
  if (space == std::string::npos) throw InputError("the merge '{:.100}' is not a pair", both);
  return {both.substr(0, space), both.substr(space + 1)};
}

}  // namespace

Bpe::Bpe(const Json& description)
    : fuse_unknown_(description.value("fuse_unk", false)),
      prefer_whole_words_(description.value("ignore_merges", false)) {
  for (const char* option : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const Json value = description.value(option, Json());
    if (!value.is_null() && value != Json(false) && value != Json("") && value != Json(0)) {
      throw InputError("BPE with '{}' is not implemented", option);
    }
  }
  for (const auto& [text, id] : description.at("vocab").get_ref<const Json::object_t&>())
    vocabulary_[text] = token_id(id);
  if (const Json unknown = description.value("unk_token", Json()); !unknown.is_null())
    unknown_ = find(unknown.get<std::string>());

  for (int byte = 0; byte < 256 && description.value("byte_fallback", false); ++byte)
    bytes_[byte] = find(fmt::format("<0x{:02X}>", byte));

  std::int32_t rank = 0;
  for (const Json& merge : description.at("merges")) {
    const auto [left, right] = sides_of(merge);
    const auto id_of = [&](const std::string& text) {
      if (const auto token = find(text)) return *token;
      throw InputError("merge {} needs '{:.100}', which is not in the vocabulary", rank, text);
    };
    merges_[pair_of(id_of(left), id_of(right))] = {rank, id_of(left + right)};
    ++rank;
  }
}

std::optional<Token> Bpe::find(std::string_view text) const {
  const auto found = vocabulary_.find(std::string(text));
  return found == vocabulary_.end() ? std::nullopt : std::optional(found->second);
}

Tokens Bpe::characters_of(std::string_view word) const {
  Tokens tokens;
  bool after_unknown = false;
  while (!word.empty()) {
    const std::string_view character = pop_character(word);
    const auto token = find(character);
    const bool is_spelled =
        !token && std::ranges::all_of(character, [&](unsigned char byte) { return bytes_[byte].has_value(); });
    if (token) tokens.push_back(*token);
    for (const unsigned char byte : is_spelled ? character : "") tokens.push_back(bytes_[byte].value());
    const bool is_unknown = !token && !is_spelled;
    if (is_unknown && unknown_ && !(fuse_unknown_ && after_unknown)) tokens.push_back(*unknown_);
    after_unknown = is_unknown;
  }
  return tokens;
}

void Bpe::encode(std::string_view word, Tokens& tokens) const {
  if (const auto whole = prefer_whole_words_ ? find(word) : std::nullopt) return tokens.push_back(*whole);

  // A linked list of symbols, and a queue of the merges that were possible when they were noted.
  constexpr Token kGone = -1;
  Tokens symbols = characters_of(word);
  const Index count = std::ssize(symbols);
  std::vector<Index> next(count);
  std::vector<Index> previous(count);
  using Candidate = std::tuple<std::int32_t, Index>;  // the lowest rank first, then the leftmost
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;

  const auto merge_at = [&](Index left) -> const Merge* {
    if (left < 0 || next[left] == count) return nullptr;
    const auto found = merges_.find(pair_of(symbols[left], symbols[next[left]]));
    return found == merges_.end() ? nullptr : &found->second;
  };
  const auto note = [&](Index left) {
    if (const Merge* merge = merge_at(left)) queue.emplace(merge->rank, left);
  };
  for (Index i = 0; i < count; ++i) {
    next[i] = i + 1;
    previous[i] = i - 1;
    note(i);
  }
  while (!queue.empty()) {
    const auto [rank, left] = queue.top();
    queue.pop();
    const Merge* merge = merge_at(left);
    if (merge == nullptr || merge->rank != rank) continue;
    symbols[left] = merge->result;
    symbols[next[left]] = kGone;
    next[left] = next[next[left]];
    if (next[left] < count) previous[next[left]] = left;
    note(previous[left]);
    note(left);
  }
  for (Index i = 0; i < count; i = next[i]) tokens.push_back(symbols[i]);
}

}  // namespace gptq
