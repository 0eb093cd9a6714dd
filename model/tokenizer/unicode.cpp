#include "model/tokenizer/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>

#include "kernels/core/error.h"

namespace gptq {
namespace {

const utf8proc_uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

bool continues_character(unsigned char byte) {
  return (byte & 0xC0U) == 0x80;
}

}  // namespace

std::int32_t pop_code_point(std::string_view& text) {
  utf8proc_int32_t code_point = -1;
  const auto length = utf8proc_iterate(bytes_of(text), std::ssize(text), &code_point);
  text.remove_prefix(length > 0 ? length : 1);
  return code_point;
}

std::string_view pop_character(std::string_view& text) {
  const std::string_view whole = text;
  pop_code_point(text);
  return whole.substr(0, whole.size() - text.size());
}

std::string_view pop_grapheme(std::string_view& text) {
  const std::string_view whole = text;
  utf8proc_int32_t state = 0;
  for (std::int32_t last = pop_code_point(text); !text.empty();) {
    std::string_view after = text;
    const std::int32_t next = pop_code_point(after);
    if (utf8proc_grapheme_break_stateful(std::exchange(last, next), next, &state)) break;
    text = after;
  }
  return whole.substr(0, whole.size() - text.size());
}

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    if (static_cast<unsigned char>(text.front()) < 0x80) {
      text.remove_prefix(1);
    } else if (pop_code_point(text) < 0) {
      return false;
    }
  }
  return true;
}

void append_code_point(std::int32_t code_point, std::string& text) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  text.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(code_point, bytes.data()));
}

std::string normal_form(std::string_view text, bool composed, bool compatibility) {
  const int options =
      UTF8PROC_STABLE | (composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) | (compatibility ? UTF8PROC_COMPAT : 0);
  utf8proc_uint8_t* result = nullptr;
  const auto length = utf8proc_map(bytes_of(text), std::ssize(text), &result, static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<utf8proc_uint8_t, decltype(&std::free)> owner(result, std::free);
  if (length < 0) throw Error("cannot normalize text: {}", utf8proc_errmsg(length));
  return {result, result + length};
}

const std::array<std::string, 256>& visible_bytes() {
  static const auto spellings = [] {
    std::array<std::string, 256> table;
    std::int32_t next_free = 256;
    for (std::int32_t byte = 0; byte < 256; ++byte) {
      const bool visible = (byte >= '!' && byte <= '~') || (byte >= 0xA1 && byte != 0xAD);
      append_code_point(visible ? byte : next_free++, table[byte]);
    }
    return table;
  }();
  return spellings;
}

std::string take_valid_text(std::string& bytes, bool all) {
  std::string text;
  std::string_view rest = bytes;
  while (!rest.empty()) {
    const std::size_t wanted = std::max<std::size_t>(utf8proc_utf8class[static_cast<unsigned char>(rest[0])], 1);
    std::size_t length = 1;
    while (length < std::min(wanted, rest.size()) && (static_cast<unsigned char>(rest[length]) & 0xC0U) == 0x80)
      ++length;
    if (length < wanted && length == rest.size() && !all) break;
    text += is_utf8(rest.substr(0, length)) ? rest.substr(0, length) : "\uFFFD";
    rest.remove_prefix(length);
  }
  bytes = std::string(rest);
  return text;
}

std::size_t character_start(std::string_view text, std::size_t offset) {
  while (offset < text.size() && continues_character(text[offset])) ++offset;
  return offset;
}

Index count_characters(std::string_view text) {
  return std::ssize(text) - std::ranges::count_if(text, continues_character);
}

}  // namespace gptq
