#include "storage/io/folder_lock.h"

#include <unistd.h>

#include <array>
#include <mutex>
#include <random>

#include "kernels/core/error.h"
#include "storage/io/pause.h"

namespace gptq {
namespace {

using namespace std::chrono_literals;

constexpr auto kRenewal = 1s;
constexpr auto kLease = 10s;
constexpr auto kLook = 250ms;

/// "HOST JOB BEAT", always this long, so that one write replaces it. Blanks mean that the folder was given up.
constexpr Index kRecordBytes = 128;

// The file is opened anew each time, as only then does NFS promise to show what another host has written.
std::string read_record(const fs::path& path) {
  const File file = File::open(path);
  return file.read_string(0, std::min(file.size(), kRecordBytes));
}

void write_record(const fs::path& path, const std::string& text) {
  File::open_for_writing(path).write(0, bytes_of(fmt::format("{:<{}}\n", text, kRecordBytes - 1)));
}

std::optional<std::string> live_holder(const fs::path& path, File::Lock lock) {
  const std::string record = read_record(path);
  const std::string host = record.substr(0, record.find(' '));
  if (lock == File::Lock::held_elsewhere) return host.empty() ? "another host" : host;
  if (host.empty() || (lock == File::Lock::free && host == host_name())) return std::nullopt;
  for (auto waited = 0ms; waited < kLease; waited += kLook) {
    std::this_thread::sleep_for(kLook);
    const std::string now = read_record(path);
    if (now != record) return now.starts_with(' ') ? std::nullopt : std::optional(host);
  }
  return std::nullopt;
}

}  // namespace

std::string host_name() {
  std::array<char, 65> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

FolderLock::FolderLock(const fs::path& path)
    : path_(path),
      file_(File::open_for_writing(path)),
      name_(fmt::format("{} {:08x}", host_name(), std::random_device()())) {
  if (const auto host = live_holder(path, file_.try_lock()))
    throw InputError("another job, on {}, is working in {}", *host, path.parent_path().parent_path());
  renew(0);
  renewer_ = std::jthread([this](const std::stop_token& stop) { keep_renewing(stop); });
}

FolderLock::~FolderLock() {
  renewer_ = {};
  try {
    if (!lost_) write_record(path_, "");
  } catch (const Error&) {  // Ignored: the lease then runs out by itself
  }
}

std::optional<std::string> FolderLock::holder_of(const fs::path& path) {
  return fs::exists(path) ? live_holder(path, File::open(path).test_lock()) : std::nullopt;
}

void FolderLock::check() const {
  if (lost_) throw Error("another job has taken over {}", path_.parent_path().parent_path());
}

void FolderLock::renew(Index beat) const {
  write_record(path_, fmt::format("{} {}", name_, beat));
}

void FolderLock::keep_renewing(const std::stop_token& stop) {
  for (Index beat = 1; pause_for(kRenewal, stop); ++beat) {
    try {
      lost_ = !read_record(path_).starts_with(name_);
      if (lost_) return;
      renew(beat);
    } catch (const Error&) {
      // Ignored: the file system may be away for a moment. The job's own writes report a lasting fault.
    }
  }
}

}  // namespace gptq
