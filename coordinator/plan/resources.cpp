#include "coordinator/plan/resources.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <spdlog/spdlog.h>
#include "coordinator/cli/units.h"
#include "kernels/core/error.h"

#include "coordinator/cli/units.h"
#include "worker/ranks/machine.h"

namespace gptq {
namespace {

/// A temporary folder that is really on a disk.
fs::path default_scratch() {
  std::error_code missing;
  const fs::path folder = fs::temp_directory_path(missing);
  struct statfs system{};
  return statfs(folder.c_str(), &system) == 0 && system.f_type != TMPFS_MAGIC ? folder : "/var/tmp";
}

}  // namespace

Resources resources_of(const Rank& rank, const MachineOptions& options) {
  constexpr Index kPercentTaken = 90;  // others on the host may grow too
  constexpr int kHelperThreads = 12;   // that read, write and download
  const Index free_host = available_host_memory() / 100 * kPercentTaken / rank.ranks_on_host + resident_bytes();
  Index host_budget = options.host_memory.value_or(free_host);
  if (const auto left = memory_within_ulimits(rank.threads + kHelperThreads)) {
    const Index allowed = std::max<Index>(*left / 100 * kPercentTaken + resident_bytes(), 0);
    if (allowed < host_budget) spdlog::info("ulimit leaves a budget of {} of host memory", format_size(allowed));
    host_budget = std::min(host_budget, allowed);
  }
  const Index free_gpu = rank.backend->free_memory().value_or(0) / rank.ranks_on_device;
  return {.traits = rank.backend->traits(),
          .rank = rank.communicator->rank(),
          .ranks = rank.communicator->size(),
          .threads = rank.threads,
          .host_budget = host_budget,
          .gpu_budget = options.gpu_memory.value_or(free_gpu),
          .scratch = options.scratch.empty() ? default_scratch() : fs::path(options.scratch),
          .ranks_on_device = rank.ranks_on_device,
          .checks_device = options.check_device || rank.backend->traits().kind != DeviceKind::cpu};
}

Index free_disk_space(const fs::path& path) {
  fs::path existing = fs::absolute(path);
  while (!fs::exists(existing)) existing = existing.parent_path();
  return static_cast<Index>(fs::space(existing).available);
}

void require_disk_space(const fs::path& path, Index bytes, std::string_view purpose) {
  const Index available = free_disk_space(path);
  if (available < bytes) {
    throw InputError("{} has {} free, but {} needs {}", path, format_size(available), purpose, format_size(bytes));
  }
}

}  // namespace gptq
