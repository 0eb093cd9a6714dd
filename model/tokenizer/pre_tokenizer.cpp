#include "model/tokenizer/pre_tokenizer.h"

#include <array>
#include <map>

#include "kernels/core/error.h"
#include "model/tokenizer/unicode.h"

namespace gptq {
namespace {

constexpr std::size_t kMostPreTokenizers = 64;
constexpr const char* kGpt2Words = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr const char* kPunctuation = R"([\p{P}!-/:-@\[-`{-~])";

std::string as_visible_bytes(std::string_view text) {
  const auto& spellings = visible_bytes();
  std::string spelled;
  for (const char byte : text) spelled += spellings[static_cast<unsigned char>(byte)];
  return spelled;
}

}  // namespace

PreTokenizer::PreTokenizer(const Json& description) {
  if (!description.is_null()) add_steps(description);
}

void PreTokenizer::add_steps(const Json& description) {
  static const std::map<std::string, Matches> behaviors{{"Removed", Matches::removed},
                                                        {"Isolated", Matches::isolated},
                                                        {"Contiguous", Matches::contiguous},
                                                        {"MergedWithPrevious", Matches::merged_with_previous},
                                                        {"MergedWithNext", Matches::merged_with_next}};
  const std::string type = description.at("type");
  const auto behavior = behaviors.find(description.value("behavior", "Isolated"));
  if (behavior == behaviors.end()) throw InputError("the behavior {} is not known", description["behavior"].dump());
  if (steps_.size() > kMostPreTokenizers)
    throw InputError("the pre-tokenizer has more than {} steps", kMostPreTokenizers);

  if (type == "Sequence") {
    for (const Json& inner : description.at("pretokenizers")) add_steps(inner);
  } else if (type == "ByteLevel") {
    if (description.value("add_prefix_space", true)) steps_.push_back({.action = Action::add_prefix, .text = " "});
    if (description.value("use_regex", true)) steps_.push_back({.pattern = Pattern(kGpt2Words)});
    steps_.push_back({Action::map_bytes});
  } else if (type == "Digits") {
    steps_.push_back({.pattern = Pattern(description.value("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)")});
  } else if (type == "Punctuation") {
    steps_.push_back({.pattern = Pattern(kPunctuation), .matches = behavior->second});
  } else if (type == "Split") {
    steps_.push_back({.pattern = Pattern::described(description.at("pattern")),
                      .matches = behavior->second,
                      .invert = description.value("invert", false)});
  } else if (type == "WhitespaceSplit") {
    steps_.push_back({.pattern = Pattern(R"(\s+)"), .matches = Matches::removed});
  } else if (type == "Metaspace") {
    const std::string mark = description.at("replacement");
    if (mark.size() > 4 || mark.contains(' '))
      throw InputError("the replacement for a space must be another character");
    const std::string scheme =
        description.value("prepend_scheme", description.value("add_prefix_space", true) ? "always" : "never");
    steps_.push_back({.action = Action::replace, .pattern = Pattern(" "), .text = mark});
    if (scheme != "never")
      steps_.push_back({.action = scheme == "first" ? Action::add_prefix_if_first : Action::add_prefix, .text = mark});
    if (description.value("split", true))
      steps_.push_back({.pattern = Pattern(Pattern::quote(mark)), .matches = Matches::merged_with_next});
  } else {
    throw InputError("the pre-tokenizer '{}' is not implemented", type);
  }
}

std::vector<Range> PreTokenizer::cut(const Step& step, std::string_view text) {
  std::vector<Range> pieces;
  bool after_match = false;
  const auto add = [&](Range piece, bool matched) {
    if (piece.size() == 0) return;
    const bool joins = (step.matches == Matches::contiguous && matched == after_match) ||
                       (step.matches == Matches::merged_with_previous && matched && !after_match) ||
                       (step.matches == Matches::merged_with_next && !matched && after_match);
    if (joins && !pieces.empty()) {
      pieces.back().end = piece.end;
    } else if (!matched || step.matches != Matches::removed) {
      pieces.push_back(piece);
    }
    after_match = matched;
  };
  Index done = 0;
  for (const Range match : step.pattern.value().find_all(text)) {
    add({done, match.begin}, step.invert);
    add(match, !step.invert);
    done = match.end;
  }
  add({done, std::ssize(text)}, step.invert);
  return pieces;
}

void PreTokenizer::split_from(std::size_t step, std::string_view text, bool is_first, const OnWord& on_word) const {
  if (text.empty()) return;
  if (step == steps_.size()) return on_word(text);
  const Step& rule = steps_[step];
  const auto go_on = [&](std::string_view changed) { split_from(step + 1, changed, is_first, on_word); };
  switch (rule.action) {
    case Action::add_prefix:
    case Action::add_prefix_if_first:
      return text.starts_with(rule.text) || (rule.action == Action::add_prefix_if_first && !is_first)
                 ? go_on(text)
                 : go_on(rule.text + std::string(text));
    case Action::replace: return go_on(rule.pattern.value().replace(text, rule.text));
    case Action::map_bytes: return go_on(as_visible_bytes(text));
    case Action::cut:
      for (const Range piece : cut(rule, text))
        split_from(step + 1, text.substr(piece.begin, piece.size()), is_first && piece.begin == 0, on_word);
  }
}

}  // namespace gptq
