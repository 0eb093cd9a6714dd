#pragma once

#include "kernels/core/backend.h"
#include "kernels/core/row_sharing.h"
#include "worker/ranks/link.h"
#include "worker/ranks/world.h"

namespace gptq {

/// Collectives on contiguous matrices in device memory, in order with the back end's other work.
/// This base class moves nothing, which is right for a lone rank and for a rehearsal.
class Communicator : public RowSharing {
 public:
  explicit Communicator(int rank = 0, int size = 1) : rank_(rank), size_(size) {}

  [[nodiscard]] int rank() const final { return rank_; }
  [[nodiscard]] int size() const final { return size_; }
  [[nodiscard]] bool is_root() const { return rank_ == 0; }
  [[nodiscard]] virtual std::string name() const { return "none"; }
  /// The connection for the watchdog to poll. Null where every failure shows in the call that meets it.
  [[nodiscard]] virtual std::shared_ptr<Link> link() const { return nullptr; }

  virtual void broadcast_from(int /*owner*/, DeviceView /*matrix*/) {}
  void broadcast(DeviceView matrix) { broadcast_from(0, matrix); }
  /// Sums an f32 matrix over the ranks, in place. Every rank gets the same bits.
  virtual void sum(DeviceView /*matrix*/) {}

 private:
  int rank_;
  int size_;
};

/// Open MPI: directly on the CPU back end's memory, and through host memory for ranks that share a GPU.
std::unique_ptr<Communicator> make_mpi_communicator(const World& world, Backend& backend);

/// NCCL, for ranks that each have a GPU of their own.
std::unique_ptr<Communicator> make_nccl_communicator(const World& world, Backend& backend);

}  // namespace gptq
