#include "worker/ranks/machine.h"

#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>

#include <cstdlib>
#include <fstream>
#include <limits>
#include <sstream>

namespace gptq {
namespace {

namespace fs = std::filesystem;

/// The `index`th word of a file, if it is a positive number. No limit is spelled "max" or -1.
std::optional<Index> number_in(const fs::path& file, int index = 0) {
  std::ifstream words(file);
  Index number = 0;
  for (int i = 0; i <= index; ++i) words >> number;
  return words && number > 0 ? std::optional(number) : std::nullopt;
}

/// The number after `key` in a file of "key number" lines.
std::optional<Index> field_in(const fs::path& file, std::string_view key) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    std::string name;
    Index number = 0;
    if (words >> name >> number && name == key) return number;
  }
  return std::nullopt;
}

/// This process's cgroups and all their ancestors, for version 2 and for one controller of version 1.
std::vector<fs::path> cgroup_folders(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream lines(root / "proc/self/cgroup");
  for (std::string id, controllers, group;
       std::getline(lines, id, ':') && std::getline(lines, controllers, ':') && std::getline(lines, group);) {
    if (!controllers.empty() && !(',' + controllers + ',').contains(',' + controller + ',')) continue;
    folders.push_back(root / "sys/fs/cgroup" / (controllers.empty() ? "" : controller));
    for (const fs::path& part : fs::path(group).relative_path()) folders.push_back(folders.back() / part);
  }
  return folders;
}

std::optional<Index> slurm_memory() {
  const auto number = [](const char* name) {
    const char* value = std::getenv(name);
    return value == nullptr ? 0 : std::strtoll(value, nullptr, 10);
  };
  const Index mebibytes =
      std::max(number("SLURM_MEM_PER_NODE"), number("SLURM_MEM_PER_CPU") * number("SLURM_CPUS_ON_NODE"));
  return mebibytes > 0 ? std::optional(mebibytes * kMiB) : std::nullopt;
}

}  // namespace

std::vector<int> allowed_cpus() {
  cpu_set_t set;
  std::vector<int> cpus;
  if (sched_getaffinity(0, sizeof set, &set) != 0) return {0};
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
  }
  return cpus;
}

std::optional<double> cpu_quota(const fs::path& root) {
  std::optional<double> least;
  for (const fs::path& folder : cgroup_folders(root, "cpu")) {
    const bool unified = fs::exists(folder / "cpu.max");
    const auto quota = number_in(folder / (unified ? "cpu.max" : "cpu.cfs_quota_us"));
    const auto period = unified ? number_in(folder / "cpu.max", 1) : number_in(folder / "cpu.cfs_period_us");
    if (!quota || !period) continue;
    const double cores = static_cast<double>(*quota) / static_cast<double>(*period);
    least = std::min(cores, least.value_or(cores));
  }
  return least;
}

Index available_host_memory(const fs::path& root) {
  Index available = field_in(root / "proc/meminfo", "MemAvailable:").value_or(Index{1} << 40) * 1024;
  for (const fs::path& folder : cgroup_folders(root, "memory")) {
    const bool unified = fs::exists(folder / "memory.max");
    if (const auto limit = number_in(folder / (unified ? "memory.max" : "memory.limit_in_bytes"))) {
      available =
          std::min(available, *limit - field_in(folder / "memory.stat", unified ? "anon" : "total_rss").value_or(0));
    }
  }
  return std::min(available, slurm_memory().value_or(available));
}

std::optional<Index> memory_within_ulimits(int threads) {
  // These limits count what is mapped, used or not, and so all of each thread's stack.
  pthread_attr_t defaults;
  std::size_t stack = 0;
  pthread_getattr_default_np(&defaults);
  pthread_attr_getstacksize(&defaults, &stack);
  pthread_attr_destroy(&defaults);
  std::optional<Index> least;
  for (const auto& [resource, taken] : {std::pair{RLIMIT_DATA, "VmData:"}, {RLIMIT_AS, "VmSize:"}}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) continue;
    mallopt(M_ARENA_MAX, 1);  // NOLINT(concurrency-mt-unsafe): each further arena would map 64 MiB
    const Index left =
        static_cast<Index>(limit.rlim_cur - threads * stack) - field_in("/proc/self/status", taken).value_or(0) * 1024;
    least = std::min(left, least.value_or(left));
  }
  return least;
}

Index resident_bytes() {
  return field_in("/proc/self/status", "VmRSS:").value_or(0) * 1024;
}

Index peak_resident_bytes() {
  return field_in("/proc/self/status", "VmHWM:").value_or(0) * 1024;
}

}  // namespace gptq
