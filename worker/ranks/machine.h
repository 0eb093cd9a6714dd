#pragma once

// What this process may use of its host, as Linux, cgroups and Slurm tell it.

#include <filesystem>
#include <optional>
#include <vector>

#include "kernels/core/integers.h"

namespace gptq {

std::vector<int> allowed_cpus();

/// The cores' worth of time that the cgroup allows, if it is limited. `root` is where /proc and /sys are.
std::optional<double> cpu_quota(const std::filesystem::path& root = "/");

/// What all the ranks on this host can still take together, counting caches that the system would give up.
Index available_host_memory(const std::filesystem::path& root = "/");

/// What `ulimit -d` and `ulimit -v` still let this process take, after it has started `threads` more threads.
std::optional<Index> memory_within_ulimits(int threads);

Index resident_bytes();
Index peak_resident_bytes();

}  // namespace gptq
