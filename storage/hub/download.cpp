#include "storage/hub/download.h"

#include <openssl/evp.h>
#include <spdlog/spdlog.h>

#include <array>
#include <charconv>
#include <regex>

#include "kernels/core/activity.h"
#include "storage/hub/hub.h"

namespace gptq {
namespace {

/// The hash that an ETag stands for, if it is one.
class ContentHash {
 public:
  explicit ContentHash(const RemoteFile& file) : etag_(file.etag) {
    const bool from_git = etag_.size() == 40;
    if (EVP_DigestInit(context_.get(), from_git ? EVP_sha1() : EVP_sha256()) != 1) throw Error("OpenSSL did not start");
    if (from_git) add(bytes_of(fmt::format("blob {}{}", file.length, '\0')));
  }

  void add(std::span<const std::byte> bytes) { EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()); }

  bool matches() {
    if (!std::regex_match(etag_, std::regex("[0-9a-f]{40}|[0-9a-f]{64}"))) return true;  // a mirror's own kind of tag
    std::array<unsigned char, EVP_MAX_MD_SIZE> hash{};
    unsigned length = 0;
    EVP_DigestFinal(context_.get(), hash.data(), &length);
    return fmt::format("{:02x}", fmt::join(hash.begin(), hash.begin() + length, "")) == etag_;
  }

 private:
  std::string etag_;
  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
};

class RemoteBytes final : public Bytes {
 public:
  explicit RemoteBytes(RemoteFile file) : file_(std::move(file)) {}

  [[nodiscard]] std::string name() const override { return file_.subject; }
  [[nodiscard]] Index size() const override { return file_.length; }

  void read(Index offset, std::span<std::byte> target) const override {
    if (target.empty()) return;
    const auto take = [&](std::span<const std::byte> bytes) {
      std::ranges::copy(bytes, target.begin());
      target = target.subspan(bytes.size());
    };
    check_hub_response(http::get(file_.request, {offset, offset + std::ssize(target)}, take), name());
    if (!target.empty()) throw Error("{}: the hub sent less than it promised", name());
  }

 private:
  RemoteFile file_;
};

/// Completes `partial`. Two jobs may do so at once with no lock, as they write the same bytes to the same places.
bool complete(const RemoteFile& remote, const fs::path& partial) {
  const File file = File::open_for_writing(partial);
  ContentHash hash(remote);
  Index done = file.size();
  for (const Range piece : pieces_of({0, done}, 4 * kMiB)) {
    hash.add(bytes_of(file.read_string(piece.begin, piece.size())));
    Activity::of_process().pulse();
  }

  const Index step = std::max(remote.length / 10, kGiB / 2);
  const auto append = [&](std::span<const std::byte> bytes) {
    file.write(done, bytes);
    hash.add(bytes);
    done += std::ssize(bytes);
    if (done / step != (done - std::ssize(bytes)) / step)
      spdlog::info("Downloading {}: {}%", remote.subject, 100 * done / remote.length);
  };
  if (done < remote.length)
    check_hub_response(http::get(remote.request, {done, remote.length}, append), remote.subject);
  return done == remote.length && hash.matches();
}

}  // namespace

RemoteFile RemoteFile::look_up(const http::Request& request, const std::string& subject) {
  const http::Response response = http::head(request);
  check_hub_response(response, subject);
  const auto linked = [&](const std::string& name, const std::string& otherwise) {
    return response.headers.contains(name) ? response.header(name) : response.ok() ? response.header(otherwise) : "";
  };
  const std::string etag = linked("x-linked-etag", "etag");
  const std::string size = linked("x-linked-size", "content-length");

  // The tag becomes a file's name in the cache.
  std::smatch tag;
  Index length = -1;
  std::from_chars(size.data(), size.data() + size.size(), length);
  if (etag.size() > 200 || !std::regex_match(etag, tag, std::regex(R"re((?:W/)?"?([\w-]+)"?)re")) || length < 0) {
    throw Error("{}: the server gave no usable ETag and size. Is HF_ENDPOINT a Hugging Face hub?", subject);
  }
  return {request, subject, tag[1], length};
}

void RemoteFile::download(const fs::path& target) const {
  if (length >= 16 * kMiB) spdlog::info("Downloading {} ({} MiB)", subject, length / kMiB);
  fs::create_directories(target.parent_path());
  const fs::path partial = target.string() + ".gptq-dist.incomplete";
  // What an earlier run left may be the damaged part, so a wrong hash earns one fresh start.
  for (int attempt = 0; attempt < 2; ++attempt) {
    if (!complete(*this, partial)) {
      fs::remove(partial);
      continue;
    }
    try {
      return publish(partial, target);
    } catch (const std::exception&) {
      if (fs::exists(target)) return;  // another job was first
      throw;
    }
  }
  throw Error("{}: the download does not have the size and hash that the hub gave, twice over", subject);
}

std::unique_ptr<Bytes> RemoteFile::open() const {
  return std::make_unique<RemoteBytes>(*this);
}

}  // namespace gptq
