#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "kernels/core/integers.h"

namespace gptq {

bool is_utf8(std::string_view text);

/// Removes the first character of valid UTF-8, and returns its code point.
std::int32_t pop_code_point(std::string_view& text);

/// These remove the first character or grapheme of valid UTF-8, and return its bytes.
std::string_view pop_character(std::string_view& text);
std::string_view pop_grapheme(std::string_view& text);

void append_code_point(std::int32_t code_point, std::string& text);

/// The normal form NFC, NFD, NFKC or NFKD of valid UTF-8.
std::string normal_form(std::string_view text, bool composed, bool compatibility);

/// Byte-level vocabularies spell each byte as a visible character: itself, or else the next free one from U+0100.
const std::array<std::string, 256>& visible_bytes();

/// Removes what is whole from the start of any bytes, and returns it with U+FFFD for each broken character. Unless
/// `all`, a character that more bytes may complete stays.
std::string take_valid_text(std::string& bytes, bool all);

/// The first place from `offset` on that is not inside a character.
std::size_t character_start(std::string_view text, std::size_t offset);
Index count_characters(std::string_view text);

}  // namespace gptq
