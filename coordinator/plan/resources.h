#pragma once

#include "coordinator/cli/options.h"
#include "storage/io/file.h"
#include "worker/ranks/rank.h"

namespace gptq {

/// One rank, as far as planning goes. It need not exist.
struct Resources {
  DeviceTraits traits;
  int rank = 0;
  int ranks = 1;
  int threads = 1;
  Index host_budget = 0;
  Index gpu_budget = 0;
  fs::path scratch;
  int ranks_on_device = 1;
  bool checks_device = false;  ///< Plans then list their calls, for Session::check_device.
};

/// The budgets that were given, or else this rank's share of what is free now.
Resources resources_of(const Rank& rank, const MachineOptions& options);

/// The free bytes on the file system of a path, which need not exist yet.
Index free_disk_space(const fs::path& path);
/// Throws an InputError unless there is this much.
void require_disk_space(const fs::path& path, Index bytes, std::string_view purpose);

}  // namespace gptq
