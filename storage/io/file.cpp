#include "storage/io/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <system_error>

#include "kernels/core/activity.h"
#include "kernels/core/error.h"

namespace gptq {
namespace {

std::string system_message() {
  return std::generic_category().message(errno);
}

[[noreturn]] void fail_cut_short(const Bytes& bytes, Index wanted) {
  throw InputError("{} is cut short: it has {} bytes, but should have at least {}", bytes.name(), bytes.size(), wanted);
}

}  // namespace

std::string Bytes::read_string(Index offset, Index length) const {
  if (offset < 0 || length < 0) throw InputError("{} is damaged: it holds an impossible offset or length", name());
  if (offset > size() || length > size() - offset) fail_cut_short(*this, std::max({offset, length, size() + 1}));
  std::string text(length, '\0');
  read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

File File::open(const fs::path& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);  // a pipe must not hang us
  if (descriptor < 0) throw InputError("cannot read {}: {}", path, system_message());
  File file(descriptor, path);
  if (!fs::is_regular_file(path)) throw InputError("cannot read {}: it is not a regular file", path);
  return file;
}

File File::open_for_writing(const fs::path& path) {
  const int descriptor = ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor < 0) throw Error("cannot write {}: {}", path, system_message());
  return {descriptor, path};
}

File File::create(const fs::path& path) {
  fs::remove(path);
  return open_for_writing(path);
}

File File::anonymous(const fs::path& folder) {
  std::string path = folder / "gptq-dist-XXXXXX";  // O_TMPFILE is missing on NFS and Lustre
  const int descriptor = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor < 0) throw InputError("cannot make a scratch file in {}: {}", folder, system_message());
  unlink(path.c_str());
  return {descriptor, path};
}

File File::folder_of(const fs::path& path) {
  const fs::path folder = fs::absolute(path).parent_path();
  return {::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), folder};
}

File::File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)), path_(std::move(other.path_)) {}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

Index File::size() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) throw Error("cannot examine {}: {}", path_, system_message());
  return status.st_size;
}

void File::read(Index offset, std::span<std::byte> target) const {
  while (!target.empty()) {
    const ssize_t count = pread(descriptor_, target.data(), target.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw Error("cannot read {}: {}", path_, system_message());
    if (count == 0) fail_cut_short(*this, offset + std::ssize(target));
    offset += count;
    target = target.subspan(count);
  }
}

void File::write(Index offset, std::span<const std::byte> source) const {
  while (!source.empty()) {
    const ssize_t count = pwrite(descriptor_, source.data(), source.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw Error("cannot write {}: {}", path_, system_message());
    offset += count;
    source = source.subspan(count);
  }
}

void File::prefetch(Index offset, Index length) const {
  posix_fadvise(descriptor_, offset, length, POSIX_FADV_WILLNEED);
}

void File::start_flush() const {
  sync_file_range(descriptor_, 0, 0, SYNC_FILE_RANGE_WRITE);
}

void File::sync() const {
  // A piece at a time first, so that the watchdog can tell a slow disk from one that hangs. A failure is reported only
  // once, so it cannot be left for fsync to find.
  constexpr Index kPiece = 64 * kMiB;
  if (size() > kPiece) start_flush();
  for (Index done = 0; done + kPiece < size(); done += kPiece) {
    constexpr unsigned kAndWait = SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
    if (sync_file_range(descriptor_, done, kPiece, kAndWait) != 0 && errno != ENOSYS && errno != EINVAL)
      throw Error("cannot write {}: {}", path_, system_message());
    Activity::of_process().pulse();
  }
  // Some file systems cannot sync a folder, and say so with EINVAL.
  if (fsync(descriptor_) != 0 && errno != EINVAL) throw Error("cannot write {}: {}", path_, system_message());
}

File::Lock File::try_lock() const {
  struct flock whole{};
  whole.l_type = F_WRLCK;
  if (fcntl(descriptor_, F_OFD_SETLK, &whole) == 0) return Lock::free;
  return errno == EAGAIN || errno == EACCES ? Lock::held_elsewhere : Lock::unsupported;
}

File::Lock File::test_lock() const {
  struct flock whole{};
  whole.l_type = F_RDLCK;
  if (fcntl(descriptor_, F_OFD_GETLK, &whole) != 0) return Lock::unsupported;
  return whole.l_type == F_UNLCK ? Lock::free : Lock::held_elsewhere;
}

Index little_endian(std::string_view bytes) {
  static_assert(std::endian::native == std::endian::little, "tensors too are read and written as they lie in memory");
  Index value = 0;
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

std::string stamp_of(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return "";
  return fmt::format("{} {}.{} {}", status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec, status.st_ino);
}

std::string read_file(const fs::path& path) {
  constexpr Index kLargest = 256 * kMiB;
  const File file = File::open(path);
  if (file.size() > kLargest) throw InputError("{} is larger than the limit of {} MiB", path, kLargest / kMiB);
  return file.read_string(0, file.size());
}

void write_file(const fs::path& path, std::string_view contents) {
  File::create(path).write(0, bytes_of(contents));
}

void publish(const fs::path& finished, const fs::path& target) {
  File::open(finished).sync();
  fs::rename(finished, target);
  File::folder_of(target).sync();
}

void publish_contents(const fs::path& target, std::string_view contents, const fs::path& drafts) {
  fs::create_directories(target.parent_path());
  const fs::path draft =
      drafts.empty() ? fs::path(fmt::format("{}.{}.incomplete", target, getpid())) : drafts / "text.part";
  write_file(draft, contents);
  publish(draft, target);
}

void remove_durably(const fs::path& path) {
  if (fs::remove(path)) File::folder_of(path).sync();
}

std::string lower_case(std::string text) {
  for (char& letter : text) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return text;
}

}  // namespace gptq
