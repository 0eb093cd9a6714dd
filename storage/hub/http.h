#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <span>
#include <string>

#include "kernels/core/error.h"
#include "kernels/core/integers.h"

namespace gptq::http {

/// No answer came, even after trying again.
class Unreachable : public Error {
 public:
  using Error::Error;
};

struct Request {
  std::string url;
  std::string token;  ///< Sent as a bearer token, and never on to another host or port.
  const std::atomic<bool>* cancelled = nullptr;
};

struct Response {
  long status = 0;
  std::map<std::string, std::string> headers;  ///< By lower-case name.

  [[nodiscard]] bool ok() const { return status / 100 == 2; }
  [[nodiscard]] std::string header(const std::string& name) const {
    return headers.contains(name) ? headers.at(name) : "";
  }
};

using Sink = std::function<void(std::span<const std::byte>)>;

inline constexpr Index kToTheEnd = Index{1} << 62;

/// Sends a HEAD request. It follows only redirects within the server, and none that has the hub's own headers about the
/// file.
Response head(Request request);

/// Passes the body's bytes in `range` to `sink`, in order and once each, or fewer if the body ends first.
/// A transfer that breaks off is taken up where it stopped.
Response get(const Request& request, Range range, const Sink& sink);

/// Percent-encodes one part of a URL's path.
std::string escape(const std::string& text);

}  // namespace gptq::http
