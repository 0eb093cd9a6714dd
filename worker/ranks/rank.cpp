#include "worker/ranks/rank.h"

#include <spdlog/spdlog.h>

#include <cstdlib>
#include <thread>

#include "kernels/conformance/reference.h"
#include "kernels/core/error.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/gpus.h"
#include "model/description/json.h"
#include "worker/ranks/machine.h"

namespace gptq {
namespace {

struct Neighbours {
  int local_rank = 0;
  std::vector<std::vector<int>> cpus;  ///< Of each rank on this host.
};

Neighbours meet_neighbours(const World& world) {
  Neighbours neighbours;
  const std::vector<std::string> reports = world.all_gather(Json{world.host(), allowed_cpus()}.dump());
  for (int rank = 0; rank < world.size(); ++rank) {
    const Json report = Json::parse(reports[rank]);
    if (report[0] != world.host()) continue;
    if (rank < world.rank()) ++neighbours.local_rank;
    neighbours.cpus.push_back(report[1]);
  }
  return neighbours;
}

int choose_threads(const Neighbours& neighbours) {
  const char* setting = std::getenv("OMP_NUM_THREADS");
  const auto asked = setting == nullptr ? 0 : static_cast<int>(std::strtol(setting, nullptr, 10));
  return asked > 0 ? asked : share_of_cores(allowed_cpus(), neighbours.cpus, cpu_quota());
}

void warn_of_idle_cores(const Rank& rank) {
  const bool bound_by_default = std::getenv("OMPI_MCA_orte_bound_at_launch") != nullptr &&
                                std::getenv("OMPI_MCA_hwloc_base_binding_policy") == nullptr;
  const auto cores = static_cast<int>(std::thread::hardware_concurrency());
  if (bound_by_default && 2 * rank.threads * rank.ranks_on_host <= cores) {
    spdlog::warn("mpirun has bound the ranks to {} of this host's {} cores. 'mpirun --bind-to none' uses them all.",
                 rank.threads * rank.ranks_on_host, cores);
  }
}

/// Collective: how many ranks give the same name as this one, and whether any two at all do.
std::pair<int, bool> count_alike(const World& world, const std::string& name) {
  std::vector<std::string> names = world.all_gather(name);
  std::ranges::sort(names);
  return {std::ranges::count(names, name), std::ranges::adjacent_find(names) != names.end()};
}

}  // namespace

std::vector<double> Worker::sum(const std::vector<double>& own) const {
  if (ranks.size() == 1) return own;
  const std::vector<float> terms(own.begin(), own.end());
  const DeviceMatrix on_device = backend.copy_of(view_of(terms));
  ranks.sum(on_device);
  const std::vector<float> sums = backend.values_of(on_device);
  return {sums.begin(), sums.end()};
}

int share_of_cores(const std::vector<int>& own, const std::vector<std::vector<int>>& all, std::optional<double> quota) {
  double share = 0;
  for (const int cpu : own) {
    share += 1 / static_cast<double>(std::ranges::count_if(
                     all, [&](const auto& cpus) { return std::ranges::binary_search(cpus, cpu); }));
  }
  if (quota) share = std::min(share, *quota / static_cast<double>(all.size()));
  return std::max(1, static_cast<int>(share + 1e-6));
}

void check_collectives(Worker worker) try {
  constexpr Index kWidth = 1000;
  const Index rank = worker.ranks.rank();
  const Index size = worker.ranks.size();
  worker.backend.reserve(4 * size * kWidth * size_of(DType::f32));
  conformance::Fixture fixture(worker.backend);
  const auto matrix = [&](const auto& entry) {
    return conformance::Dense(size, kWidth, [&](Index row, Index col) { return static_cast<double>(entry(row, col)); });
  };
  const auto own = matrix([&](Index row, Index col) { return (rank + 1) * (row + col); });
  const std::array copies{fixture.put(own), fixture.put(own), fixture.put(own)};
  worker.ranks.broadcast(copies[0]);
  worker.ranks.sum(copies[1]);
  worker.ranks.all_gather(copies[2]);
  fixture.expect(copies[0], matrix([&](Index row, Index col) { return row + col; }), 0, "broadcast");
  fixture.expect(copies[1], matrix([&](Index row, Index col) { return size * (size + 1) / 2 * (row + col); }), 1e-6,
                 "sum");
  fixture.expect(copies[2], matrix([&](Index row, Index col) { return (row + 1) * (row + col); }), 0, "all-gather");
} catch (const Error& error) {
  throw Error("{} is broken: {}", worker.ranks.name(), error.what());
}

Rank open_rank(const World& world, std::optional<DeviceKind> wanted) {
  const Neighbours neighbours = meet_neighbours(world);
  Rank rank{.threads = choose_threads(neighbours), .ranks_on_host = static_cast<int>(neighbours.cpus.size())};

  const std::vector<Gpu> gpus = wanted == DeviceKind::cpu ? std::vector<Gpu>() : visible_gpus();
  if (wanted == DeviceKind::cuda && gpus.empty()) throw InputError("--device cuda was given, but there is no GPU");
  if (count_alike(world, gpus.empty() ? "cpu" : "gpu").first != world.size()) {
    throw InputError(
        "some ranks have a GPU and others have none. Start ranks only where there are GPUs, or pass --device cpu.");
  }
  const int number = gpus.empty() ? 0 : neighbours.local_rank % static_cast<int>(gpus.size());
  const Gpu gpu = gpus.empty() ? Gpu{} : gpus[number];
  rank.ranks_on_device = count_alike(world, fmt::format("{} {}", world.host(), gpu.uuid)).first;
  // NCCL refuses two ranks on one card of one host, even on different MIG instances. NCCL_HOSTID renames a host for it.
  const char* host_name = std::getenv("NCCL_HOSTID");
  const bool shares_card =
      count_alike(world, fmt::format("{} {} {}", world.host(), host_name == nullptr ? "" : host_name, gpu.bus_id))
          .second;

  try {
    rank.backend = gpus.empty() ? make_cpu_backend(rank.threads) : open_gpu(number);
  } catch (const std::exception& error) {
    throw Error("the GPU cannot be used: {} (--device cpu does without it)", error.what());
  }
  if (gpus.empty()) warn_of_idle_cores(rank);
  if (count_alike(world, rank.backend->traits().fast_bf16 ? "bf16" : "").first != world.size()) {
    spdlog::warn("only some ranks multiply in bfloat16, so all do without it, which is slower");
    rank.backend->forgo_bf16();
  }
  rank.communicator = world.size() == 1             ? std::make_unique<Communicator>()
                      : gpus.empty() || shares_card ? make_mpi_communicator(world, *rank.backend)
                                                    : make_nccl_communicator(world, *rank.backend);
  if (world.size() > 1) check_collectives(rank.worker());
  return rank;
}

}  // namespace gptq
