#pragma once

#include <openssl/evp.h>

#include <algorithm>
#include <string>

namespace gptq {

/// Empty if the text is not base64.
inline std::string from_base64(std::string_view text) {
  std::string bytes(text.size(), 0);
  const int size = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                                   reinterpret_cast<const unsigned char*>(text.data()), static_cast<int>(text.size()));
  bytes.resize(std::max<std::ptrdiff_t>(size - std::ranges::count(text, '='), 0));
  return bytes;
}

}  // namespace gptq
