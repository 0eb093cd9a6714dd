#include "worker/ranks/communicator.h"

#include "kernels/core/module.h"
#include "worker/ranks/nccl_module.h"
#include "worker/ranks/watchdog.h"

namespace gptq {
namespace {

class MpiCommunicator final : public Communicator {
 public:
  MpiCommunicator(const World& world, Backend& backend)
      : Communicator(world.rank(), world.size()), world_(world), backend_(backend) {
    if (backend.traits().kind != DeviceKind::cpu) staging_ = backend.allocate_host(DType::u8, 1, 32 * kMiB);
  }

  [[nodiscard]] std::string name() const override { return staging_.empty() ? "MPI" : "MPI through host memory"; }

  void broadcast_from(int owner, DeviceView matrix) override {
    on_host(matrix, rank() == owner, rank() != owner, [&](HostView bytes) { world_.broadcast(bytes.span(), owner); });
  }

  void sum(DeviceView matrix) override {
    on_host(matrix, true, true, [&](HostView bytes) { world_.sum(bytes.span<float>()); });
  }

  void all_gather(DeviceView matrix) override {
    for (int owner = 0; owner < size(); ++owner)
      broadcast_from(owner, matrix.row_block(share_of(matrix.rows, owner, size())));
  }

 private:
  template <class Collective>
  void on_host(DeviceView matrix, bool sends, bool receives, Collective collective) {
    const Index bytes = matrix.bytes();
    if (staging_.empty()) return collective({matrix.data, DType::u8, 1, bytes, bytes});
    for (const Range piece : pieces_of({0, bytes}, staging_.cols)) {
      const DeviceView part = DeviceView{matrix.data, DType::u8, 1, bytes, bytes}.col_block(piece);
      const HostView buffer = staging_.reshaped(1, piece.size());
      if (sends) backend_.download(part, buffer);
      collective(buffer);
      if (receives) backend_.upload(buffer, part);
    }
  }

  const World& world_;
  Backend& backend_;
  HostMatrix staging_;
};

}  // namespace

std::unique_ptr<Communicator> make_mpi_communicator(const World& world, Backend& backend) {
  return std::make_unique<MpiCommunicator>(world, backend);
}

std::unique_ptr<Communicator> make_nccl_communicator(const World& world, Backend& backend) {
  void* make = module_symbol("libgptq-dist-nccl.so", "gptq_make_nccl_communicator");
  const NcclSetup setup{world.rank(), world.size(), backend, Activity::of_process(),
                        [&](const std::string& id) { return world.broadcast(id); }};
  std::unique_ptr<Communicator> communicator(reinterpret_cast<decltype(&gptq_make_nccl_communicator)>(make)(setup));
  world.watchdog().watch(communicator->link());
  return communicator;
}

}  // namespace gptq
