#include "storage/hub/snapshot.h"

#include <spdlog/spdlog.h>

#include <future>
#include <mutex>
#include <regex>
#include <thread>

#include "model/description/json.h"
#include "storage/hub/download.h"
#include "storage/hub/hub.h"

namespace gptq {
namespace {

constexpr int kParallelDownloads = 4;
constexpr std::size_t kFilesOfOnePage = 1000;
/// The cache's folders for the list of each commit's files. huggingface_hub has its own, with more about each file than
/// we know.
constexpr const char* kTrees = "trees";
constexpr const char* kOwnTrees = "gptq-dist-trees";

bool is_commit(const std::string& text) {
  return text.size() == 40 && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

class Snapshot final : public ModelFiles {
 public:
  Snapshot(std::string repository, const std::string& revision)
      : repository_(std::move(repository)),
        folder_(hub_.cache / ("models--" + std::regex_replace(repository_, std::regex("/"), "--"))) {
    if (!stays_inside(revision)) throw InputError("'{}' is not a revision", revision);
    if (hub_.offline) {
      if (!use_cache(revision))
        throw InputError("{} is not a folder and not in {}, and HF_HUB_OFFLINE is set", name(), hub_.cache);
      return;
    }
    try {
      ask_hub(revision);
    } catch (const http::Unreachable& error) {
      if (!use_cache(revision))
        throw InputError("{} is not a folder and not in {}, and we {}", name(), hub_.cache, error.what());
      spdlog::warn("Using the cached copy of {}, as we {}", name(), error.what());
    } catch (const Refused& error) {
      if (!use_cache(revision)) throw;
      spdlog::warn("Using the cached copy. {}", error.what());
    }
  }

  ~Snapshot() override { cancelled_ = true; }

  [[nodiscard]] std::string name() const override { return repository_; }
  [[nodiscard]] std::string revision() const override { return commit_; }
  [[nodiscard]] const std::vector<std::string>& list() const override { return files_; }

  void prefetch(const std::vector<std::string>& files) override {
    const auto next = std::make_shared<std::atomic<std::size_t>>(0);
    {
      const std::scoped_lock lock(mutex_);
      weights_ = files;
    }
    move_reference();
    for (int i = 0; i < kParallelDownloads; ++i) {
      downloaders_.emplace_back([this, files, next] {
        for (std::size_t file = (*next)++; file < files.size() && !cancelled_; file = (*next)++)
          download_of(files[file]).wait();
      });
    }
  }

  std::unique_ptr<Bytes> peek(const std::string& file) override {
    require(file);
    return fs::exists(link_of(file)) ? ModelFiles::peek(file) : look_up(file).open();
  }

  std::optional<std::string> content_id(const std::string& file) override {
    if (!fs::exists(link_of(file))) return look_up(file).etag;
    if (!fs::is_symlink(link_of(file))) return std::nullopt;  // a cache that was copied without its links
    return fs::read_symlink(link_of(file)).filename();
  }

 private:
  [[nodiscard]] fs::path link_of(const std::string& file) const { return folder_ / "snapshots" / commit_ / file; }

  bool use_cache(const std::string& revision) {
    const fs::path reference = folder_ / "refs" / revision;
    commit_ = fs::exists(reference) ? read_file(reference) : revision;
    if (!is_commit(commit_) || !fs::is_directory(link_of(""))) return false;
    // With a list of all its files, one that is missing is an error. Without, the model would seem not to have it.
    files_ = list_files(link_of(""));
    for (const char* trees : {kTrees, kOwnTrees}) {
      const fs::path tree = folder_ / trees / (commit_ + ".json");
      if (!fs::exists(tree)) continue;
      const Json listed = parse_json(read_file(tree), tree.string()).value("files", Json::object());
      for (const auto& [file, about] : listed.items()) {
        if (stays_inside(file)) files_.push_back(file);
      }
    }
    std::ranges::sort(files_);
    files_.erase(std::ranges::unique(files_).begin(), files_.end());
    is_cache_only_ = true;
    return true;
  }

  void keep_tree() {
    const fs::path tree = folder_ / kOwnTrees / (commit_ + ".json");
    const std::scoped_lock lock(mutex_);
    if (fs::exists(tree)) return;
    Json listed = Json::object();
    for (const std::string& file : files_) listed[file] = Json::object();
    publish_contents(tree, Json{{"files", listed}}.dump());
  }

  /// A name that the cache has for an older commit moves on only once the new one's weights are here, so that a dry run
  /// or a download that breaks off leaves the old one usable offline.
  void move_reference() {
    const std::scoped_lock lock(mutex_);
    const auto is_here = [&](const std::string& file) { return fs::exists(link_of(file)); };
    if (!stale_reference_.empty() && !weights_.empty() && std::ranges::all_of(weights_, is_here))
      publish_contents(std::exchange(stale_reference_, {}), commit_);
  }

  /// Returns the answer, and the address of its next page if there is one.
  [[nodiscard]] std::pair<Json, std::string> ask(const std::string& url) const {
    std::string body;
    const auto append = [&](std::span<const std::byte> bytes) {
      body.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
      if (std::ssize(body) > 64 * kMiB) throw Error("{}: the answer is larger than 64 MiB", url);
    };
    const http::Response response = http::get({url, hub_.token}, {0, http::kToTheEnd}, append);
    check_hub_response(response, name());
    // Only the query is taken from the link, so the token goes nowhere else, and a mirror stays in use.
    const std::string links = response.header("link").substr(0, 4096);
    std::smatch next;
    std::regex_search(links, next, std::regex(R"(<[^>?]*(\?[^>]*)>; *rel="?next)"));
    return {parse_json(body, url), next.empty() ? "" : url.substr(0, url.find('?')) + next.str(1)};
  }

  void list_commit(const std::string& revision) try {
    constexpr int kMostPages = 1000;
    const std::string api = fmt::format("{}/api/models/{}", hub_.endpoint, repository_);
    const Json about = ask(fmt::format("{}/revision/{}", api, http::escape(revision))).first;
    commit_ = about.at("sha");
    for (const Json& sibling : about.value("siblings", Json::array())) files_.push_back(sibling.at("rfilename"));
    // That list saves a request, but the hub may cut it short for a large repository.
    if (!files_.empty() && files_.size() < kFilesOfOnePage) return;
    files_.clear();
    std::string url = fmt::format("{}/tree/{}?recursive=true", api, http::escape(commit_));
    for (int page = 0; !url.empty(); ++page) {
      if (page == kMostPages) throw InputError("{} has over {} pages of files", name(), kMostPages);
      const auto [entries, next] = ask(url);
      for (const Json& entry : entries) {
        if (entry.at("type") == "file") files_.push_back(entry.at("path"));
      }
      url = next;
    }
  } catch (const Json::exception&) {
    throw Error("{}: the hub's answer is not a model's list of files", name());
  }

  void ask_hub(const std::string& revision) {
    list_commit(revision);
    if (!is_commit(commit_) || !std::ranges::all_of(files_, stays_inside)) {
      throw InputError("{}: the hub names a commit or a file that would lead out of the cache", name());
    }
    std::ranges::sort(files_);

    const fs::path reference = folder_ / "refs" / revision;
    if (revision == commit_) return;
    if (!fs::exists(reference)) return publish_contents(reference, commit_);
    if (read_file(reference) != commit_) stale_reference_ = reference;
  }

  RemoteFile look_up(const std::string& file) {
    if (is_cache_only_) {
      throw InputError("the cached copy of {} lacks {}, and the hub is out of reach. 'gptq-dist fetch' completes it.",
                       name(), file);
    }
    http::Request request = hub_.file_request(repository_, commit_, file);
    request.cancelled = &cancelled_;
    return RemoteFile::look_up(request, fmt::format("{}/{}", repository_, file));
  }

  void download(const std::string& file) {
    const fs::path link = link_of(file);
    if (fs::exists(link)) return;
    const RemoteFile remote = look_up(file);
    keep_tree();
    const fs::path blob = folder_ / "blobs" / remote.etag;
    if (!fs::exists(blob)) remote.download(blob);
    fs::create_directories(link.parent_path());
    std::error_code error;
    fs::create_symlink(blob.lexically_relative(link.parent_path()), link, error);
    if (!fs::exists(link)) fs::rename(blob, link);  // on a file system with no links, as the hub's own client does
    move_reference();
  }

  /// A file's download, which runs once, on the first thread that waits for it.
  std::shared_future<void> download_of(const std::string& file) {
    const std::scoped_lock lock(mutex_);
    auto& future = downloads_[file];
    if (!future.valid()) future = std::async(std::launch::deferred, [this, file] { download(file); });
    return future;
  }

  fs::path fetch(const std::string& file) override {
    download_of(file).get();
    return link_of(file);
  }

  void cancel() override { cancelled_ = true; }

  Hub hub_ = Hub::from_environment();
  std::string repository_;
  fs::path folder_;
  std::string commit_;
  std::vector<std::string> files_;
  bool is_cache_only_ = false;
  std::mutex mutex_;
  fs::path stale_reference_;
  std::vector<std::string> weights_;  // as they were prefetched
  std::map<std::string, std::shared_future<void>> downloads_;
  std::atomic<bool> cancelled_ = false;
  std::vector<std::jthread> downloaders_;  // last, so that they are joined first
};

}  // namespace

bool is_repository_id(const std::string& text) {
  return text.size() < 200 && std::regex_match(text, std::regex(R"((\w[\w.-]*/)?\w[\w.-]*)"));
}

std::unique_ptr<ModelFiles> open_snapshot(const std::string& repository, const std::string& revision) {
  return std::make_unique<Snapshot>(repository, revision);
}

}  // namespace gptq
