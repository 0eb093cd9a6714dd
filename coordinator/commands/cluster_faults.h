#pragma once

#include "coordinator/job/session.h"

namespace gptq {

/// What `doctor` looks at on one rank, beside its device.
struct Surroundings {
  int allowed_cpus = 0;
  int host_cpus = 0;
  int ranks_on_host = 1;
  bool has_gpu = false;
  std::optional<Index> shared_memory;                     ///< Free in /dev/shm.
  std::vector<std::pair<std::string, fs::path>> folders;  ///< That a job writes to, each with how to choose another.
};

Surroundings look_around(const Session& session);

/// Each says what to do about it.
std::vector<std::string> find_faults(const Surroundings& seen,
                                     const std::function<Index(const fs::path&)>& free_bytes = free_disk_space);

}  // namespace gptq
