#include "storage/hub/http.h"

#include <curl/curl.h>
#include <spdlog/spdlog.h>

#include <chrono>
#include <cstdlib>
#include <memory>
#include <regex>
#include <thread>

#include "kernels/core/activity.h"
#include "storage/io/file.h"

namespace gptq::http {
namespace {

constexpr int kAttempts = 5;

long stall_seconds() {
  const char* setting = std::getenv("HF_HUB_DOWNLOAD_TIMEOUT");
  return std::max(setting == nullptr ? 0 : std::strtol(setting, nullptr, 10), 60L);
}

/// One request on the wire.
class Exchange {
 public:
  explicit Exchange(const Request& request) : request_(request) {
    static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
    curl_.reset(started == CURLE_OK ? curl_easy_init() : nullptr);
    if (!curl_) throw Error("libcurl did not start");
    set(CURLOPT_URL, request.url.c_str());
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_USERAGENT, "gptq-dist/" GPTQ_VERSION);
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, 10L);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, stall_seconds());
    set(CURLOPT_BUFFERSIZE, 512L * 1024);
    set(CURLOPT_NOPROGRESS, 0L);
    set(CURLOPT_XFERINFOFUNCTION, &on_progress);
    set(CURLOPT_XFERINFODATA, this);
    for (const char* name : {"CURL_CA_BUNDLE", "SSL_CERT_FILE"}) {  // the later one wins
      if (const char* file = std::getenv(name); file != nullptr && *file != '\0') set(CURLOPT_CAINFO, file);
    }

    // libcurl drops an Authorization header when a redirect changes the host, port or scheme.
    headers_.reset(curl_slist_append(nullptr, "Accept-Encoding: identity"));
    if (!request.token.empty()) curl_slist_append(headers_.get(), ("Authorization: Bearer " + request.token).c_str());
    set(CURLOPT_HTTPHEADER, headers_.get());
  }

  CURLcode head() {
    set(CURLOPT_NOBODY, 1L);
    return perform();
  }

  /// Moves `wanted.begin` past every byte that reaches the sink.
  CURLcode get(Range& wanted, const Sink& sink) {
    const std::string bytes =
        fmt::format("{}-{}", wanted.begin, wanted.end == kToTheEnd ? "" : std::to_string(wanted.end - 1));
    if (wanted.begin > 0 || wanted.end != kToTheEnd) set(CURLOPT_RANGE, bytes.c_str());
    set(CURLOPT_FOLLOWLOCATION, 1L);
    set(CURLOPT_MAXREDIRS, 10L);
    set(CURLOPT_WRITEFUNCTION, &on_body);
    set(CURLOPT_WRITEDATA, this);
    wanted_ = &wanted;
    first_wanted_ = wanted.begin;
    sink_ = &sink;
    const CURLcode result = perform();
    return wanted.size() == 0 ? CURLE_OK : result;
  }

  [[nodiscard]] Response response() const {
    Response response{status()};
    for (curl_header* line = nullptr; (line = curl_easy_nextheader(curl_.get(), CURLH_HEADER, -1, line)) != nullptr;) {
      response.headers[lower_case(line->name)] = line->value;
    }
    return response;
  }

  [[nodiscard]] std::string redirect() const {
    char* url = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &url);
    return url == nullptr ? "" : url;
  }

 private:
  template <class Value>
  void set(CURLoption option, Value value) {
    if (curl_easy_setopt(curl_.get(), option, value) != CURLE_OK)
      throw Error("libcurl refused option {}", static_cast<int>(option));
  }

  [[nodiscard]] long status() const {
    long code = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  CURLcode perform() {
    const CURLcode result = curl_easy_perform(curl_.get());
    if (failure_) std::rethrow_exception(failure_);
    if (result == CURLE_ABORTED_BY_CALLBACK) throw Error("the download was cancelled");
    return result;
  }

  static int on_progress(void* self, curl_off_t /*total*/, curl_off_t /*now*/, curl_off_t /*up_total*/,
                         curl_off_t /*up*/) {
    Activity::of_process().pulse();  // libcurl has its own deadline for a server that stalls
    const auto* cancelled = static_cast<Exchange*>(self)->request_.cancelled;
    return cancelled != nullptr && *cancelled ? 1 : 0;
  }

  static std::size_t on_body(char* data, std::size_t /*unit*/, std::size_t count, void* self) {
    auto& exchange = *static_cast<Exchange*>(self);
    try {
      return exchange.take(std::as_bytes(std::span(data, count))) ? count : 0;
    } catch (...) {
      exchange.failure_ = std::current_exception();
      return 0;
    }
  }

  /// Takes the next bytes of the body. Returns false once they go past what is wanted. A server that ignores the range
  /// starts at zero, with a 200.
  bool take(std::span<const std::byte> data) {
    if (status() / 100 != 2) return true;
    const Index start = (status() == 206 ? first_wanted_ : 0) + received_;
    received_ += std::ssize(data);
    const Index end = std::min(start + std::ssize(data), wanted_->end);
    if (end > wanted_->begin) {
      (*sink_)(data.subspan(wanted_->begin - start, end - wanted_->begin));
      wanted_->begin = end;
    }
    return start + std::ssize(data) <= wanted_->end;
  }

  const Request& request_;
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers_{nullptr, curl_slist_free_all};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl_{nullptr, curl_easy_cleanup};
  Range* wanted_ = nullptr;
  const Sink* sink_ = nullptr;
  Index first_wanted_ = 0;
  Index received_ = 0;
  std::exception_ptr failure_;
};

/// A URL's scheme, host and port.
std::string origin_of(const std::string& url) {
  return lower_case(url.substr(0, url.find('/', url.find("://") + 3)));
}

/// The wait that a busy server asks for, in either header, up to the length of the hub's window.
std::chrono::seconds wait_asked_in(const Response& response) {
  constexpr std::chrono::seconds kLongest{300};
  for (const auto& [header, pattern] :
       {std::pair{"retry-after", R"(^(\d{1,9})$)"}, {"ratelimit", R"(;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d{1,9}))"}}) {
    const std::string value = response.header(header).substr(0, 200);
    if (std::smatch found; std::regex_search(value, found, std::regex(pattern)))
      return std::min(std::chrono::seconds(std::stoi(found[1])), kLongest);
  }
  return {};
}

/// Whether to try again, after a pause. Throws when the trouble has lasted too long.
bool should_retry(const Request& request, CURLcode result, const Response& response, int& failures) {
  const long status = response.status;
  const bool busy = status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504);
  if (result == CURLE_OK && !busy) return false;
  // On a node with no network, waiting would not help.
  const bool hopeless = result == CURLE_COULDNT_RESOLVE_HOST || result == CURLE_COULDNT_CONNECT ||
                        result == CURLE_PEER_FAILED_VERIFICATION || (result == CURLE_OPERATION_TIMEDOUT && status == 0);
  ++failures;
  if (failures == kAttempts || (hopeless && failures == 1)) {
    throw Unreachable("cannot fetch {}: {}", request.url,
                      result == CURLE_OK ? fmt::format("HTTP status {}", status) : curl_easy_strerror(result));
  }
  constexpr std::chrono::milliseconds kStep{125};
  const std::chrono::seconds asked = wait_asked_in(response);
  if (asked.count() > 0) spdlog::info("The server is busy, and asks us to wait {} s", asked.count());
  for (auto left = asked + kStep * (1 << failures); left.count() > 0; left -= kStep) {
    if (request.cancelled != nullptr && *request.cancelled) throw Error("the download was cancelled");
    Activity::of_process().pulse();
    std::this_thread::sleep_for(kStep);
  }
  return true;
}

}  // namespace

Response head(Request request) {
  for (int failures = 0, redirects = 0;;) {
    Exchange exchange(request);
    const CURLcode result = exchange.head();
    Response response = exchange.response();
    if (should_retry(request, result, response, failures)) continue;
    const bool describes_file = response.headers.contains("x-linked-etag");
    if (response.status / 100 != 3 || describes_file || ++redirects > 10) return response;
    const std::string next = exchange.redirect();
    if (origin_of(next) != origin_of(request.url)) return response;
    request.url = next;
  }
}

Response get(const Request& request, Range range, const Sink& sink) {
  for (int failures = 0;;) {
    const Index before = range.begin;
    Exchange exchange(request);
    const CURLcode result = exchange.get(range, sink);
    Response response = exchange.response();
    if (range.begin > before) failures = 1;  // only attempts that bring nothing count
    if (!should_retry(request, result, response, failures)) return response;
  }
}

std::string escape(const std::string& text) {
  const std::unique_ptr<char, decltype(&curl_free)> escaped(
      curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), curl_free);
  if (!escaped) throw std::bad_alloc();
  return escaped.get();
}

}  // namespace gptq::http
