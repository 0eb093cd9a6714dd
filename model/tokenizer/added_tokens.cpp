#include "model/tokenizer/added_tokens.h"

#include "kernels/core/error.h"
#include "model/tokenizer/pattern.h"

namespace gptq {
namespace {

constexpr std::size_t kLongestToken = 1024;

std::string_view stripped(std::string_view text, bool left, bool right) {
  thread_local const Pattern spaces(R"(\s+)");
  return spaces.strip(text, left, right);
}

}  // namespace

AddedTokens::AddedTokens(const Json& entries, const Normalizer* normalizer) {
  for (const Json& entry : entries) {
    if (entry.value("normalized", false) != (normalizer != nullptr)) continue;
    const std::string given = entry.at("content");
    const std::string content = normalizer != nullptr ? normalizer->apply(given) : given;
    if (entry.value("single_word", false))
      throw InputError("the added token '{:.100}' is 'single_word', which is not implemented", content);
    if (content.size() > kLongestToken) throw InputError("an added token is longer than {} bytes", kLongestToken);
    std::size_t node = 0;
    for (const char byte : content) {
      node = nodes_[node].children.try_emplace(byte, nodes_.size()).first->second;
      if (node == nodes_.size()) nodes_.emplace_back();
    }
    nodes_[node].entry = {token_id(entry.at("id")), entry.value("lstrip", false), entry.value("rstrip", false),
                          entry.value("special", false)};
  }
}

std::pair<const AddedTokens::Entry*, std::size_t> AddedTokens::match(std::string_view text) const {
  std::pair<const Entry*, std::size_t> longest{nullptr, 0};
  const Node* node = nodes_.data();
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto child = node->children.find(text[i]);
    if (child == node->children.end()) break;
    node = &nodes_[child->second];
    if (node->entry) longest = {&*node->entry, i + 1};
  }
  return longest;
}

void AddedTokens::split(std::string_view text, bool finds_specials, Tokens& tokens,
                        const std::function<void(std::string_view)>& on_text) const {
  std::size_t done = 0;
  bool strip_start = false;
  for (std::size_t at = 0; at < text.size();) {
    const auto [entry, length] = match(text.substr(at));
    if (entry == nullptr || (entry->is_special && !finds_specials)) {
      ++at;
      continue;
    }
    on_text(stripped(text.substr(done, at - done), strip_start, entry->strips_left));
    tokens.push_back(entry->id);
    strip_start = entry->strips_right;
    done = at += length;
  }
  on_text(stripped(text.substr(done), strip_start, false));
}

}  // namespace gptq
