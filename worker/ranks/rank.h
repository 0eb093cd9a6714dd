#pragma once

#include "worker/ranks/communicator.h"

namespace gptq {

/// One rank's device and its collectives, real or rehearsed.
struct Worker {
  Backend& backend;
  Communicator& ranks;

  /// Collective: a few numbers, each summed over the ranks in f32.
  [[nodiscard]] std::vector<double> sum(const std::vector<double>& own) const;
};

/// This process's device, and its connection to those of the other ranks.
struct Rank {
  std::unique_ptr<Backend> backend;
  std::unique_ptr<Communicator> communicator;
  int threads = 1;  ///< Its share of the host's cores.
  int ranks_on_host = 1;
  int ranks_on_device = 1;

  [[nodiscard]] Worker worker() const { return {*backend, *communicator}; }
};

/// Collective. With no `wanted` kind, a GPU if there is one. Ranks on a host take its GPUs in turn, whether each sees
/// them all or only its own. The collectives are checked, so that a broken link shows before any work.
Rank open_rank(const World& world, std::optional<DeviceKind> wanted);

/// Collective: runs each collective on values that tell the ranks apart, and throws an Error if one is wrong. The back
/// end must hold no matrices.
void check_collectives(Worker worker);

/// The threads for a rank that may run on `own`, on a host whose ranks (itself included) may run on `all`.
int share_of_cores(const std::vector<int>& own, const std::vector<std::vector<int>>& all, std::optional<double> quota);

}  // namespace gptq
