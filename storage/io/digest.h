#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct XXH3_state_s;

namespace gptq {

/// A quick 64-bit hash that tells whether data changed. It is no defence against someone who wants a collision.
class Digest {
 public:
  Digest();

  Digest& add(std::span<const std::byte> bytes);
  /// Includes the length, so that texts in a row cannot run together.
  Digest& add(std::string_view text);
  [[nodiscard]] std::string hex() const;

 private:
  std::shared_ptr<XXH3_state_s> state_;
};

std::string digest_of_file(const std::filesystem::path& path);

}  // namespace gptq
