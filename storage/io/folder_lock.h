#pragma once

#include <atomic>
#include <optional>
#include <thread>

#include "storage/io/file.h"

namespace gptq {

std::string host_name();

/// Keeps other jobs out of a folder. The system's lock on the file ends with the process, but some clusters have none,
/// or one that holds only within a host. So the holder also keeps rewriting the file, and a file that names another
/// host is watched for a while. No two clocks are ever compared.
class FolderLock {
 public:
  /// Throws an InputError if another job holds the file.
  explicit FolderLock(const fs::path& path);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

  /// The host of a live job that holds the file. Changes nothing, and may take some seconds.
  static std::optional<std::string> holder_of(const fs::path& path);

  /// Throws if another job has taken over, as it may while this one is suspended.
  void check() const;

 private:
  void renew(Index beat) const;
  void keep_renewing(const std::stop_token& stop);

  fs::path path_;
  File file_;
  std::string name_;
  std::atomic<bool> lost_ = false;
  std::jthread renewer_;
};

}  // namespace gptq
