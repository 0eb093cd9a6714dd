#include "model/tokenizer/vocabulary.h"

#include <regex>

#include "model/tokenizer/unicode.h"

namespace gptq {

Vocabulary::Vocabulary(const Json& description)
    : byte_level_(std::ranges::any_of(std::array{"decoder", "pre_tokenizer"}, [&](const char* part) {
        return description.value(part, Json()).dump().contains("ByteLevel");
      })) {
  const Json& pieces = description.at("model").at("vocab");
  for (const auto& [key, value] : pieces.items()) {
    if (pieces.is_array()) {
      pieces_.emplace(static_cast<Token>(pieces_.size()), value.at(0));
    } else {
      pieces_.emplace(token_id(value), key);
    }
  }
  for (const Json& entry : description.value("added_tokens", Json::array()))
    added_[token_id(entry.at("id"))] = entry.value("special", false) ? "" : entry.at("content");
}

std::string Vocabulary::bytes_of(Token token) const {
  if (added_.contains(token)) return added_.at(token);
  if (!pieces_.contains(token)) return {};
  static const std::regex one_byte("<0x[0-9A-F]{2}>");
  const std::string& piece = pieces_.at(token);
  std::string bytes;
  if (!byte_level_ && std::regex_match(piece, one_byte))
    return bytes += static_cast<char>(std::stoi(piece.substr(3), nullptr, 16));
  for (std::string_view rest = piece; !rest.empty();) {
    const std::string_view character = pop_character(rest);
    const auto* const spelling = std::ranges::find(visible_bytes(), character);
    if (byte_level_ && spelling != visible_bytes().end()) {
      bytes += static_cast<char>(spelling - visible_bytes().begin());
    } else {
      bytes += character == "▁" ? " " : character;
    }
  }
  return bytes;
}

}  // namespace gptq
