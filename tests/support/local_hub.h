#pragma once

#include <map>
#include <mutex>
#include <thread>

#include "tests/support/files.h"

namespace httplib {
class Server;
struct Request;
struct Response;
}  // namespace httplib

namespace gptq::test {

/// A stand-in for the Hugging Face hub on the loopback interface, which HF_ENDPOINT names while it lives.
/// Like the real one, it sends weights from a second server, by a redirect.
class LocalHub {
 public:
  static constexpr const char* kCommit = "0123456789abcdef0123456789abcdef01234567";

  struct Faults {
    int busy_answers = 0;   ///< 503s before the file server works.
    int broken_bodies = 0;  ///< Transfers that stop halfway.
    bool wrong_bytes = false;
    bool ignores_ranges = false;
    std::string required_token;
    int status = 0;  ///< Of the hub's next `answers`, which have these headers.
    int answers = 0;
    std::map<std::string, std::string> headers;
    std::string commit = kCommit;
  };

  struct Download {
    std::string path;
    std::string range;
    std::string authorization;
  };

  LocalHub();
  ~LocalHub();

  /// `repository` is "owner/name" or "datasets/owner/name".
  void add_file(const std::string& repository, const std::string& name, std::string contents);
  void add_folder(const std::string& repository, const fs::path& folder);
  void set_faults(Faults faults);
  void stop();

  /// What the file server was asked for.
  [[nodiscard]] std::vector<Download> downloads() const;

 private:
  void list_files(const httplib::Request& request, httplib::Response& response);
  void list_page(const httplib::Request& request, httplib::Response& response);
  void resolve(const httplib::Request& request, httplib::Response& response);
  void send_file(const httplib::Request& request, httplib::Response& response);
  bool admits(const httplib::Request& request, httplib::Response& response);

  mutable std::mutex mutex_;
  std::map<std::string, std::map<std::string, std::string>> repositories_;
  Faults faults_;
  std::vector<Download> downloads_;
  std::unique_ptr<httplib::Server> front_;
  std::unique_ptr<httplib::Server> storage_;
  int storage_port_;
  ScopedVariable endpoint_;
  ScopedVariable online_{"HF_HUB_OFFLINE", "0"};
  ScopedVariable no_proxy_{"no_proxy", "127.0.0.1"};
  std::vector<std::jthread> threads_;
};

}  // namespace gptq::test
