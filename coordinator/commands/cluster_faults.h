#pragma once

#include "coordinator/job/session.h"

namespace gptq {

/// What `doctor` looks at on one rank, beside its device.
struct Surroundings {
  int allowed_cpus = 0;
  int host_cpus = 0;
  int ranks_on_host = 1;
  bool has_gpu = false;
  std::optional<Index> shared_memory;  ///< The bytes that are free in /dev/shm.
  /// The folders that a job writes to, each with advice on how to choose another.
  std::vector<std::pair<std::string, fs::path>> folders;
};

Surroundings look_around(const Session& session);

/// What is amiss in a rank's surroundings. Each message says what to do about it.
std::vector<std::string> find_faults(const Surroundings& seen,
                                     const std::function<Index(const fs::path&)>& free_bytes = free_disk_space);

}  // namespace gptq
