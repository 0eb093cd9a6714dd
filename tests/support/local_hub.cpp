#include "tests/support/local_hub.h"

#include <httplib.h>
#include <openssl/evp.h>

#include "storage/io/model_files.h"

namespace gptq::test {
namespace {

constexpr const char* kLoopback = "127.0.0.1";
constexpr std::size_t kPage = 1000;

std::string hex_hash(const std::string& contents, const EVP_MD* kind) {
  std::array<unsigned char, EVP_MAX_MD_SIZE> hash{};
  unsigned length = 0;
  EVP_Digest(contents.data(), contents.size(), hash.data(), &length, kind, nullptr);
  return fmt::format("{:02x}", fmt::join(hash.begin(), hash.begin() + length, ""));
}

void refuse(httplib::Response& response, int status, const char* code) {
  response.status = status;
  response.set_header("X-Error-Code", code);
}

}  // namespace

LocalHub::LocalHub()
    : front_(std::make_unique<httplib::Server>()),
      storage_(std::make_unique<httplib::Server>()),
      storage_port_(storage_->bind_to_any_port(kLoopback)),
      endpoint_("HF_ENDPOINT", fmt::format("http://{}:{}/", kLoopback, front_->bind_to_any_port(kLoopback))) {
  front_->Get("/api/models/(.+)/revision/(.+)",
              [this](const auto& request, auto& response) { list_files(request, response); });
  front_->Get("/api/models/(.+)/tree/(.+)",
              [this](const auto& request, auto& response) { list_page(request, response); });
  front_->Get("/(.+)/resolve/[^/]+/(.+)", [this](const auto& request, auto& response) { resolve(request, response); });
  storage_->Get("/(.+)/blob/(.+)", [this](const auto& request, auto& response) { send_file(request, response); });
  for (httplib::Server* server : {front_.get(), storage_.get()}) {
    threads_.emplace_back([server] { server->listen_after_bind(); });
    while (!server->is_running()) std::this_thread::yield();
  }
}

LocalHub::~LocalHub() {
  stop();
}

void LocalHub::stop() {
  if (threads_.empty()) return;
  front_->stop();
  storage_->stop();
  threads_.clear();
}

void LocalHub::add_file(const std::string& repository, const std::string& name, std::string contents) {
  const std::scoped_lock lock(mutex_);
  repositories_[repository][name] = std::move(contents);
}

void LocalHub::add_folder(const std::string& repository, const fs::path& folder) {
  for (const std::string& name : gptq::list_files(folder)) add_file(repository, name, read_file(folder / name));
}

void LocalHub::set_faults(Faults faults) {
  const std::scoped_lock lock(mutex_);
  faults_ = std::move(faults);
}

std::vector<LocalHub::Download> LocalHub::downloads() const {
  const std::scoped_lock lock(mutex_);
  return downloads_;
}

bool LocalHub::admits(const httplib::Request& request, httplib::Response& response) {
  if (faults_.answers-- > 0) {
    response.status = faults_.status;
    for (const auto& [name, value] : faults_.headers) response.set_header(name, value);
    return false;
  }
  if (!repositories_.contains(request.matches[1])) {
    refuse(response, 401, "RepoNotFound");
  } else if (!faults_.required_token.empty() &&
             request.get_header_value("Authorization") != "Bearer " + faults_.required_token) {
    refuse(response, 401, "GatedRepo");
  }
  return response.status != 401;
}

void LocalHub::list_files(const httplib::Request& request, httplib::Response& response) {
  const std::scoped_lock lock(mutex_);
  if (!admits(request, response)) return;
  if (request.matches[2] != "main" && request.matches[2] != kCommit) return refuse(response, 404, "RevisionNotFound");
  Json answer{{"sha", faults_.commit}};
  for (const auto& [name, contents] : repositories_[request.matches[1]])
    if (answer["siblings"].size() < kPage) answer["siblings"].push_back({{"rfilename", name}});
  response.set_content(answer.dump(), "application/json");
}

void LocalHub::list_page(const httplib::Request& request, httplib::Response& response) {
  const std::scoped_lock lock(mutex_);
  if (!admits(request, response)) return;
  const auto& files = repositories_[request.matches[1]];
  auto file = files.lower_bound(request.get_param_value("cursor"));
  Json page{{{"type", "directory"}, {"path", "folder"}}};
  for (; file != files.end() && page.size() < kPage; ++file) page.push_back({{"type", "file"}, {"path", file->first}});
  if (file != files.end())
    response.set_header("Link", fmt::format(R"(<http://{}{}?cursor={}>; rel="next")", request.get_header_value("Host"),
                                            request.path, file->first));
  response.set_content(page.dump(), "application/json");
}

void LocalHub::resolve(const httplib::Request& request, httplib::Response& response) {
  const std::scoped_lock lock(mutex_);
  if (!admits(request, response)) return;
  const auto& files = repositories_[request.matches[1]];
  const std::string name = request.matches[2];
  if (!files.contains(name)) return refuse(response, 404, "EntryNotFound");
  const std::string& contents = files.at(name);
  if (name.ends_with(".safetensors") || name.ends_with(".bin") || name.ends_with(".gz")) {
    const_cast<httplib::Request&>(request).ranges.clear();  // or the library would cut the redirect's own body
    response.set_header("X-Linked-Etag", '"' + hex_hash(contents, EVP_sha256()) + '"');
    response.set_header("X-Linked-Size", std::to_string(contents.size()));
    response.set_redirect(
        fmt::format("http://{}:{}/{}/blob/{}", kLoopback, storage_port_, request.matches[1].str(), name));
  } else {
    response.set_header(
        "ETag", "W/\"" + hex_hash(fmt::format("blob {}{}{}", contents.size(), '\0', contents), EVP_sha1()) + '"');
    response.set_content(contents, "application/octet-stream");
  }
}

void LocalHub::send_file(const httplib::Request& request, httplib::Response& response) {
  const std::scoped_lock lock(mutex_);
  downloads_.push_back(
      {request.matches[2], request.get_header_value("Range"), request.get_header_value("Authorization")});
  std::string contents = repositories_[request.matches[1]][request.matches[2]];
  if (faults_.wrong_bytes) ++contents.back();

  auto& ranges = const_cast<httplib::Request&>(request).ranges;
  for (auto& range : ranges) range.second = std::min(range.second, std::ssize(contents) - 1);
  if (faults_.ignores_ranges || faults_.busy_answers > 0) ranges.clear();
  if (faults_.busy_answers-- > 0) {
    response.status = 503;
    return;
  }
  const bool breaks = faults_.broken_bodies-- > 0;
  response.set_content_provider(contents.size(), "application/octet-stream",
                                [contents, breaks](std::size_t offset, std::size_t length, httplib::DataSink& sink) {
                                  sink.write(&contents[offset], breaks ? length / 2 : length);
                                  return !breaks;
                                });
}

}  // namespace gptq::test
