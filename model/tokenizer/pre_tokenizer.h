#pragma once

#include <functional>
#include <optional>

#include "model/description/json.h"
#include "model/tokenizer/pattern.h"

namespace gptq {

/// The `pre_tokenizer` of a tokenizer.json: cuts text into the words that are merged apart from each other.
class PreTokenizer {
 public:
  using OnWord = std::function<void(std::string_view)>;

  explicit PreTokenizer(const Json& description);

  /// `is_first` says that nothing comes before this text.
  void split(std::string_view text, bool is_first, const OnWord& on_word) const {
    split_from(0, text, is_first, on_word);
  }

 private:
  /// What becomes of the text that a pattern matches.
  enum class Matches : std::uint8_t { removed, isolated, contiguous, merged_with_previous, merged_with_next };
  enum class Action : std::uint8_t { cut, add_prefix, add_prefix_if_first, replace, map_bytes };

  struct Step {
    Action action = Action::cut;
    std::optional<Pattern> pattern;
    Matches matches = Matches::isolated;
    bool invert = false;
    std::string text;  ///< The text that is added, or put in place of a match.
  };

  void add_steps(const Json& description);
  void split_from(std::size_t step, std::string_view text, bool is_first, const OnWord& on_word) const;
  static std::vector<Range> cut(const Step& step, std::string_view text);

  std::vector<Step> steps_;
};

}  // namespace gptq
