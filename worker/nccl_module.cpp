#include "worker/nccl_module.h"

#include <nccl.h>

#include <cstdlib>
#include <cstring>

#include "kernels/error.h"

namespace gptq {
namespace {

void check(ncclResult_t result, const char* doing) {
  if (result == ncclSuccess) return;
  throw Error("NCCL failed to {}: {}. {} NCCL_DEBUG=WARN tells more.", doing, ncclGetErrorString(result),
              ncclGetLastError(nullptr));
}

class NcclCommunicator final : public Communicator {
 public:
  explicit NcclCommunicator(const NcclSetup& setup)
      : Communicator(setup.rank, setup.size), stream_(static_cast<cudaStream_t>(setup.stream)) {
    setenv("NCCL_RAS_ENABLE", "0", /*replace=*/0);  // a status service on a fixed port, which we have no use for
    ncclUniqueId id{};
    if (is_root()) check(ncclGetUniqueId(&id), "start");
    const std::string shared = setup.broadcast({id.internal, sizeof id.internal});
    std::memcpy(id.internal, shared.data(), sizeof id.internal);
    check(ncclCommInitRank(&ranks_, size(), id, rank()), "connect the ranks");
  }

  // After a failure the peers may never answer, and the process is about to end anyway.
  ~NcclCommunicator() override {
    if (std::uncaught_exceptions() == 0) ncclCommDestroy(ranks_);
  }

  [[nodiscard]] std::string name() const override { return "NCCL"; }

  void broadcast_from(int owner, DeviceView matrix) override {
    check(ncclBroadcast(matrix.data, matrix.data, matrix.bytes(), ncclUint8, owner, ranks_, stream_), "broadcast");
  }

  void sum(DeviceView matrix) override {
    check(ncclAllReduce(matrix.data, matrix.data, matrix.size(), ncclFloat32, ncclSum, ranks_, stream_), "sum");
  }

  void all_gather(DeviceView matrix) override {
    const DeviceView own = matrix.row_block(share_of(matrix.rows, rank(), size()));
    check(ncclAllGather(own.data, matrix.data, own.bytes(), ncclUint8, ranks_, stream_), "gather");
  }

 private:
  cudaStream_t stream_;
  ncclComm_t ranks_ = nullptr;
};

}  // namespace

extern "C" [[gnu::visibility("default")]] Communicator* gptq_make_nccl_communicator(const NcclSetup& setup) {
  return new NcclCommunicator(setup);
}

}  // namespace gptq
