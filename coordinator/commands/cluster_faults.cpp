#include "coordinator/commands/cluster_faults.h"

#include <thread>

#include "coordinator/cli/units.h"
#include "storage/hub/hub.h"
#include "worker/ranks/machine.h"

namespace gptq {
namespace {

/// NVIDIA's advice for NCCL in a container. Docker gives 64 MiB.
constexpr Index kLeastSharedMemory = kGiB;
/// A 7B model, or what is made of it with its checkpoint.
constexpr Index kLeastDisk = 16 * kGiB;

}  // namespace

Surroundings look_around(const Session& session) {
  Surroundings seen{.allowed_cpus = static_cast<int>(allowed_cpus().size()),
                    .host_cpus = static_cast<int>(std::thread::hardware_concurrency()),
                    .ranks_on_host = session.rank.ranks_on_host,
                    .has_gpu = session.resources.traits.kind != DeviceKind::cpu,
                    .folders = {{"--scratch", session.resources.scratch}}};
  if (fs::exists("/dev/shm")) seen.shared_memory = free_disk_space("/dev/shm");
  if (session.world.is_root())
    seen.folders.insert(seen.folders.end(), {{"-o", fs::current_path()}, {"HF_HOME", Hub::from_environment().cache}});
  return seen;
}

std::vector<std::string> find_faults(const Surroundings& seen,
                                     const std::function<Index(const fs::path&)>& free_bytes) {
  std::vector<std::string> faults;
  // A core may be two CPUs.
  if (seen.allowed_cpus <= 2 && 2 * seen.allowed_cpus * seen.ranks_on_host <= seen.host_cpus) {
    faults.push_back(
        fmt::format("a rank may use only {} of its host's {} CPUs, which slows {}. Give mpirun '--bind-to none', or "
                    "Slurm '--cpus-per-task N'.",
                    seen.allowed_cpus, seen.host_cpus, seen.has_gpu ? "reading and writing the model" : "everything"));
  }
  if (seen.shared_memory.value_or(0) < kLeastSharedMemory) {
    faults.push_back(
        fmt::format("/dev/shm has {} free, and ranks on one host talk through it. Give Docker '--shm-size 1g' or "
                    "'--ipc host', or clear it.",
                    format_size(seen.shared_memory.value_or(0))));
  }
  for (const auto& [setting, folder] : seen.folders) {
    if (const Index bytes = free_bytes(folder); bytes < kLeastDisk) {
      faults.push_back(
          fmt::format("{} has {} free, too little for a large model. Choose another folder with {}; 'quantize "
                      "--dry-run' gives a job's needs.",
                      folder, format_size(bytes), setting));
    }
  }
  return faults;
}

}  // namespace gptq
