#include "worker/ranks/nccl_module.h"

#include <nccl.h>

#include <cstdlib>
#include <cstring>
#include <mutex>

#include "kernels/core/error.h"

namespace gptq {
namespace {

std::string describe(ncclResult_t result) {
  return fmt::format("{}. {} NCCL_DEBUG=WARN tells more.", ncclGetErrorString(result), ncclGetLastError(nullptr));
}

void check(ncclResult_t result, const char* doing) {
  if (result != ncclSuccess) throw Error("NCCL failed to {}: {}", doing, describe(result));
}

/// NCCL's handle, which whoever ends it takes first, so that it is ended once and never polled afterwards.
class NcclLink final : public Link {
 public:
  explicit NcclLink(ncclComm_t handle) : handle_(handle) {}

  [[nodiscard]] std::string fault() const override {
    const std::scoped_lock lock(mutex_);
    ncclResult_t state = ncclSuccess;
    if (handle_ != nullptr) ncclCommGetAsyncError(handle_, &state);
    return state == ncclSuccess || state == ncclInProgress ? "" : "NCCL reports " + describe(state);
  }

  void abort() override {
    if (ncclComm_t handle = take()) ncclCommAbort(handle);
  }
  /// Lets the collectives that are running end.
  void close() {
    if (ncclComm_t handle = take()) ncclCommDestroy(handle);
  }

 private:
  ncclComm_t take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(handle_, nullptr);
  }

  mutable std::mutex mutex_;
  ncclComm_t handle_;
};

class NcclCommunicator final : public Communicator {
 public:
  explicit NcclCommunicator(const NcclSetup& setup)
      : Communicator(setup.rank, setup.size),
        backend_(setup.backend),
        activity_(setup.activity),
        stream_(static_cast<cudaStream_t>(setup.backend.queue())) {
    setenv("NCCL_RAS_ENABLE", "0", /*replace=*/0);  // a status service on a fixed port, which we have no use for
    ncclUniqueId id{};
    if (is_root()) check(ncclGetUniqueId(&id), "start");
    const std::string shared = setup.broadcast({id.internal, sizeof id.internal});
    std::memcpy(id.internal, shared.data(), sizeof id.internal);
    const Wait wait(Awaited::ranks, activity_);
    check(ncclCommInitRank(&ranks_, size(), id, rank()), "connect the ranks");
    link_ = std::make_shared<NcclLink>(ranks_);
  }

  // After a failure or a stop, the other ranks may never answer.
  ~NcclCommunicator() override {
    const Wait wait(Awaited::ranks, activity_);
    std::uncaught_exceptions() == 0 ? link_->close() : link_->abort();
  }

  [[nodiscard]] std::string name() const override { return "NCCL"; }
  [[nodiscard]] std::shared_ptr<Link> link() const override { return link_; }

  void broadcast_from(int owner, DeviceView matrix) override {
    queue("broadcast",
          [&] { return ncclBroadcast(matrix.data, matrix.data, matrix.bytes(), ncclUint8, owner, ranks_, stream_); });
  }

  void sum(DeviceView matrix) override {
    queue("sum", [&] {
      return ncclAllReduce(matrix.data, matrix.data, matrix.size(), ncclFloat32, ncclSum, ranks_, stream_);
    });
  }

  void all_gather(DeviceView matrix) override {
    const DeviceView own = matrix.row_block(share_of(matrix.rows, rank(), size()));
    queue("gather", [&] { return ncclAllGather(own.data, matrix.data, own.bytes(), ncclUint8, ranks_, stream_); });
  }

 private:
  // The host is far ahead of the device, so the device itself reports when it is inside a collective. That tells the
  // rank whose device hangs from those that wait for it.
  template <class Collective>
  void queue(const char* doing, Collective collective) {
    backend_.after_queued_work([&activity = activity_] { activity.begin(Awaited::ranks); });
    {
      const Wait wait(Awaited::device, activity_);
      check(collective(), doing);
    }
    backend_.after_queued_work([&activity = activity_] { activity.end(Awaited::ranks); });
  }

  Backend& backend_;
  Activity& activity_;
  cudaStream_t stream_;
  ncclComm_t ranks_ = nullptr;
  std::shared_ptr<NcclLink> link_;
};

}  // namespace

extern "C" [[gnu::visibility("default")]] Communicator* gptq_make_nccl_communicator(const NcclSetup& setup) {
  return new NcclCommunicator(setup);
}

}  // namespace gptq
