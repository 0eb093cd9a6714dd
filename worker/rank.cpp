#include "worker/rank.h"

#include <spdlog/spdlog.h>

#include <cstdlib>
#include <thread>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/error.h"
#include "kernels/gpus.h"
#include "model/json.h"
#include "worker/machine.h"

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

void try_collective(Worker worker) {
  worker.backend.reserve(Arena::kAlignment);
  const std::vector<double> count = worker.sum({1});
  worker.backend.reserve(0);
  if (count[0] != worker.ranks.size()) {
    throw Error("{} is broken: a one from each of {} ranks summed to {}", worker.ranks.name(), worker.ranks.size(),
                count[0]);
  }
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

Rank open_rank(const World& world, std::optional<DeviceKind> wanted) {
  const Neighbours neighbours = meet_neighbours(world);
  Rank rank{.threads = choose_threads(neighbours), .ranks_on_host = static_cast<int>(neighbours.cpus.size())};

  const std::vector<std::string> gpus = wanted == DeviceKind::cpu ? std::vector<std::string>() : visible_gpus();
  if (wanted == DeviceKind::cuda && gpus.empty()) throw InputError("--device cuda was given, but there is no GPU");
  const int number = gpus.empty() ? 0 : neighbours.local_rank % static_cast<int>(gpus.size());
  // Like NCCL, we take ranks with different values of NCCL_HOSTID to be on different hosts.
  const char* host_name = std::getenv("NCCL_HOSTID");
  const std::string card =
      gpus.empty() ? "" : fmt::format("{} {} {}", world.host(), host_name == nullptr ? "" : host_name, gpus[number]);
  std::vector<std::string> cards = world.all_gather(card);
  if (std::ranges::any_of(cards, [&](const std::string& other) { return other.empty() != card.empty(); })) {
    throw InputError(
        "some ranks have a GPU and others have none. Start ranks only where there are GPUs, or pass --device cpu.");
  }
  rank.ranks_on_device = static_cast<int>(std::ranges::count(cards, card));
  std::ranges::sort(cards);
  const bool own_cards = !card.empty() && std::ranges::adjacent_find(cards) == cards.end();

  try {
    rank.backend = card.empty() ? make_cpu_backend(rank.threads) : open_gpu(number);
  } catch (const std::exception& error) {
    throw Error("the GPU cannot be used: {} (--device cpu does without it)", error.what());
  }
  if (card.empty()) warn_of_idle_cores(rank);
  // NCCL refuses two ranks on one card.
  rank.communicator = world.size() == 1 ? std::make_unique<Communicator>()
                      : own_cards       ? make_nccl_communicator(world, *rank.backend)
                                        : make_mpi_communicator(world, *rank.backend);
  try_collective(rank.worker());
  return rank;
}

}  // namespace gptq
