#include "storage/io/digest.h"

#include <fmt/format.h>
#include <xxhash.h>

#include "kernels/core/activity.h"
#include "storage/io/file.h"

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

std::string digest_of_file(const fs::path& path) {
  const File file = File::open(path);
  std::vector<std::byte> buffer(std::min(file.size(), kMiB));
  Digest digest;
  for (const Range piece : pieces_of({0, file.size()}, kMiB)) {
    const auto bytes = std::span(buffer).first(piece.size());
    file.read(piece.begin, bytes);
    digest.add(bytes);
    Activity::of_process().pulse();
  }
  return digest.hex();
}

}  // namespace gptq
