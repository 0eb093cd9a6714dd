#include "model/tokenizer/normalizer.h"

#include <cstring>

#include "kernels/core/error.h"
#include "model/tokenizer/base64.h"
#include "model/tokenizer/pattern.h"
#include "model/tokenizer/unicode.h"

namespace gptq {
namespace {

constexpr std::size_t kMostNormalizers = 16;

/// SentencePiece's compiled rules: the size of a double-array trie, the trie, and the replacements that it points to.
class CharacterMap {
 public:
  explicit CharacterMap(const std::string& bytes) {
    std::uint32_t size = 0;
    bytes.copy(reinterpret_cast<char*>(&size), sizeof size);
    if (size < sizeof size || bytes.size() < sizeof size + std::size_t{size})
      throw InputError("its precompiled_charsmap is damaged");
    units_.resize(size / sizeof size);
    std::memcpy(units_.data(), &bytes[sizeof size], units_.size() * sizeof size);
    replacements_ = bytes.substr(sizeof size + size);
  }

  // As in the tokenizers library: a short grapheme is replaced whole by the rule for its shortest start that has one.
  std::string operator()(const std::string& text) const {
    constexpr std::size_t kShort = 6;
    std::string result;
    for (std::string_view rest = text; !rest.empty();) {
      std::string_view grapheme = pop_grapheme(rest);
      if (const char* whole = grapheme.size() < kShort ? find(grapheme) : nullptr) {
        result += whole;
        continue;
      }
      while (!grapheme.empty()) {
        const std::string_view character = pop_character(grapheme);
        const char* replacement = find(character);
        result += replacement != nullptr ? replacement : character;
      }
    }
    if (!is_utf8(result)) throw InputError("the tokenizer's precompiled_charsmap is damaged");
    return result;
  }

 private:
  [[nodiscard]] const char* find(std::string_view key) const {
    const auto unit = [&](std::size_t node) { return node < units_.size() ? units_[node] : ~0U; };
    const auto offset = [&](std::size_t node) { return unit(node) >> 10U << ((unit(node) & 0x200U) >> 6U); };
    std::size_t node = offset(0);
    for (const unsigned char byte : key) {
      node ^= byte;
      if (byte == 0 || (unit(node) & 0x800000FFU) != byte) break;
      const bool ends_a_key = (unit(node) & 0x100U) != 0;
      node ^= offset(node);
      if (ends_a_key) return &replacements_[std::min<std::size_t>(unit(node) & 0x7FFFFFFFU, replacements_.size())];
    }
    return nullptr;
  }

  std::vector<std::uint32_t> units_;
  std::string replacements_;
};

std::string short_text(const Json& value) {
  constexpr std::size_t kLongest = 16;  // steps must not be able to blow a text up
  if (value.get_ref<const std::string&>().size() > kLongest)
    throw InputError("a normalizer adds more than {} bytes at once", kLongest);
  return value;
}

}  // namespace

Normalizer::Normalizer(const Json& description) {
  if (!description.is_null()) add_steps(description);
}

void Normalizer::add_steps(const Json& description) {
  const std::string type = description.at("type");
  if (steps_.size() > kMostNormalizers) throw InputError("the normalizer has more than {} steps", kMostNormalizers);
  if (type == "Sequence") {
    for (const Json& inner : description.at("normalizers")) add_steps(inner);
  } else if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    steps_.emplace_back(
        [type](const std::string& text) { return normal_form(text, type.back() == 'C', type[2] == 'K'); });
  } else if (type == "Prepend") {
    steps_.emplace_back([start = short_text(description.at("prepend"))](const std::string& text) {
      return text.empty() ? text : start + text;
    });
  } else if (type == "Replace") {
    steps_.emplace_back(
        [pattern = Pattern::described(description.at("pattern")),
         by = short_text(description.at("content"))](const std::string& text) { return pattern.replace(text, by); });
  } else if (type == "Strip") {
    steps_.emplace_back([spaces = Pattern(R"(\s+)"), left = description.value("strip_left", true),
                         right = description.value("strip_right", true)](const std::string& text) {
      return std::string(spaces.strip(text, left, right));
    });
  } else if (type == "Precompiled") {
    steps_.emplace_back(CharacterMap(from_base64(description.at("precompiled_charsmap").get<std::string>())));
  } else {
    throw InputError("the normalizer '{}' is not implemented", type);
  }
}

std::string Normalizer::apply(std::string_view text) const {
  constexpr std::size_t kMostGrowth = 32;
  std::string result(text);
  for (const auto& step : steps_) {
    result = step(result);
    if (result.size() > kMostGrowth * (text.size() + 8))
      throw InputError("the tokenizer's normalizer makes the text {} times as long", kMostGrowth);
  }
  return result;
}

}  // namespace gptq
