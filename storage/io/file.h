#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "kernels/core/integers.h"

namespace gptq {

namespace fs = std::filesystem;

/// Bytes that can be read at any offset, from several threads.
class Bytes {
 public:
  virtual ~Bytes() = default;

  /// For messages.
  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] virtual Index size() const = 0;
  /// Fills all of `target`, or throws.
  virtual void read(Index offset, std::span<std::byte> target) const = 0;

  /// Throws an InputError, before taking any memory, if the range is not all there.
  [[nodiscard]] std::string read_string(Index offset, Index length) const;
};

class File final : public Bytes {
 public:
  /// Throws an InputError unless it is a regular file that can be read.
  static File open(const fs::path& path);
  /// For reading and writing. Made if missing, and never shortened.
  static File open_for_writing(const fs::path& path);
  /// The same, but empty, in place of any file of that name.
  static File create(const fs::path& path);
  /// A new file in `folder` that has no name, so not even a kill leaves it behind.
  static File anonymous(const fs::path& folder);

  /// Only for `sync`.
  static File folder_of(const fs::path& path);

  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File() override;

  [[nodiscard]] std::string name() const override { return path_; }
  [[nodiscard]] Index size() const override;
  void read(Index offset, std::span<std::byte> target) const override;
  void write(Index offset, std::span<const std::byte> source) const;

  /// Asks the system to start reading a range into its cache, or writing one to the disk.
  void prefetch(Index offset, Index length) const;
  void start_flush() const;
  void sync() const;

  enum class Lock : std::uint8_t { free, held_elsewhere, unsupported };
  /// Takes the lock if it is free. It lasts as long as this object, and ends with the process.
  [[nodiscard]] Lock try_lock() const;
  /// The same answer, without taking it.
  [[nodiscard]] Lock test_lock() const;

 private:
  File(int descriptor, fs::path path) : descriptor_(descriptor), path_(std::move(path)) {}

  int descriptor_;
  fs::path path_;
};

inline std::span<const std::byte> bytes_of(std::string_view text) {
  return std::as_bytes(std::span(text));
}

/// The number that up to eight bytes spell, lowest first.
Index little_endian(std::string_view bytes);

/// A file's size, time and inode, which change when it is written to or replaced. Empty if there is no such file.
std::string stamp_of(const fs::path& path);

/// A whole file of up to 256 MiB.
std::string read_file(const fs::path& path);

/// Makes or replaces a file, in place.
void write_file(const fs::path& path, std::string_view contents);

/// Renames a finished file so that after any crash `target` is either untouched or complete.
void publish(const fs::path& finished, const fs::path& target);

/// Makes a file and its folders, whole or not at all, also if other processes make it at the same time. The draft is
/// written beside it, or in `drafts`, a folder that this process has to itself.
void publish_contents(const fs::path& target, std::string_view contents, const fs::path& drafts = {});

/// Removes a file, if it is there, before anything that is done later reaches the disk.
void remove_durably(const fs::path& path);

/// ASCII letters only.
std::string lower_case(std::string text);

}  // namespace gptq
