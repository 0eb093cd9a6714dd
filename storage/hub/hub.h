#pragma once

#include <string>

#include "storage/hub/http.h"
#include "storage/io/file.h"

namespace gptq {

/// Where the Hugging Face hub and its cache are, from the same variables that its own client reads.
struct Hub {
  std::string endpoint;
  std::string token;
  fs::path cache;   ///< The cache that is shared with the hub's client, in its layout.
  fs::path assets;  ///< The cache for files that only this program uses.
  bool offline = false;

  static Hub from_environment();

  /// `repository` is "owner/name" or "datasets/owner/name".
  [[nodiscard]] http::Request file_request(const std::string& repository, const std::string& revision,
                                           const std::string& file) const;
};

/// The hub will not serve something now. A copy in the cache is still good.
class Refused : public InputError {
 public:
  using InputError::InputError;
};

/// Throws an InputError that says what the hub refused and what to do about it, unless the status is below 400.
void check_hub_response(const http::Response& response, const std::string& subject);

}  // namespace gptq
