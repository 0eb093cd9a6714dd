#pragma once

#include <memory>

#include "kernels/core/error.h"
#include "worker/ranks/world.h"

namespace gptq {

/// Thrown on all ranks at the same point, once everything finished is on the disk.
class Stopped : public Error {
 public:
  using Error::Error;
};

/// Keeps SIGINT, SIGTERM and SIGUSR1 waiting, in this thread and all that it starts.
void hold_stop_signals();
/// Lets those three signals reach this thread again.
void release_stop_signals();

/// Listens for those signals, and for the approach of SLURM_JOB_END_TIME. A request waits a short while for the end of
/// the layer in progress. If none comes, the job ends where it is, which is safe as no checkpoint file is ever
/// modified.
class StopRequests {
 public:
  explicit StopRequests(const World& world);
  ~StopRequests();

  /// From now on `agree` is called after every layer. Until then there is nothing to wait for.
  void expect_layers();

  /// Collective: why some rank was asked to stop, or nothing.
  [[nodiscard]] std::string agree() const;

 private:
  class Listener;

  const World& world_;
  std::unique_ptr<Listener> listener_;
};

}  // namespace gptq
