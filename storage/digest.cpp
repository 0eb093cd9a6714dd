#include "storage/digest.h"

#include <fmt/format.h>
#include <xxhash.h>

namespace gptq {

Digest::Digest() : state_(XXH3_createState(), XXH3_freeState) {
  if (XXH3_64bits_reset(state_.get()) != XXH_OK) throw std::bad_alloc();
}

Digest& Digest::add(std::span<const std::byte> bytes) {
  XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
  return *this;
}

Digest& Digest::add(std::string_view text) {
  const std::uint64_t length = text.size();
  return add(std::as_bytes(std::span(&length, 1))).add(std::as_bytes(std::span(text)));
}

std::string Digest::hex() const {
  return fmt::format("{:016x}", XXH3_64bits_digest(state_.get()));
}

}  // namespace gptq
