#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "model/description/tokens.h"
#include "model/tokenizer/normalizer.h"

namespace gptq {

/// Tokens that are cut out of the text whole, before any other rule: the leftmost first, then the longest.
class AddedTokens {
 public:
  /// Takes the entries of `added_tokens` that are matched after this normalizer, or with none those matched before.
  AddedTokens(const Json& entries, const Normalizer* normalizer);

  /// Appends the tokens found, and calls `on_text` for what lies between them, in order.
  void split(std::string_view text, bool finds_specials, Tokens& tokens,
             const std::function<void(std::string_view)>& on_text) const;

 private:
  struct Entry {
    Token id;
    bool strips_left;
    bool strips_right;
    bool is_special;
  };
  /// A tree of the tokens' bytes.
  struct Node {
    std::map<char, std::size_t> children;
    std::optional<Entry> entry;
  };

  /// The longest token that the text starts with, and its length.
  [[nodiscard]] std::pair<const Entry*, std::size_t> match(std::string_view text) const;

  std::vector<Node> nodes_{1};
};

}  // namespace gptq
