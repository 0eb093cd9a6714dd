#pragma once

#include "storage/hub/http.h"
#include "storage/io/file.h"

namespace gptq {

/// What the hub says of one file.
struct RemoteFile {
  http::Request request;
  std::string subject;  ///< For messages.
  std::string etag;     ///< The SHA-256 of a large file, or git's SHA-1 of a small one.
  Index length = 0;

  static RemoteFile look_up(const http::Request& request, const std::string& subject);

  /// Takes up what an earlier run left, and gives `target` its name only once the size and the hash are right.
  void download(const fs::path& target) const;

  /// Reads ranges straight from the server.
  [[nodiscard]] std::unique_ptr<Bytes> open() const;
};

}  // namespace gptq
