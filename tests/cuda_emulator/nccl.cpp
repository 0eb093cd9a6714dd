// NCCL over MPI. As on a GPU, a call only queues its collective, and the device gets to it by itself.

#include <mpi.h>
#include <nccl.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <fstream>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "storage/io/pause.h"
#include "tests/cuda_emulator/emulator.h"

using namespace std::chrono_literals;

struct ncclComm {
  int rank = 0;
  int size = 1;
  MPI_Comm channel{};  ///< Its own, as the host's collectives come in another order.
  std::atomic<bool> is_aborted = false;
  std::atomic<ncclResult_t> state = ncclSuccess;
  std::mutex mutex;
  std::function<void()> newest;  ///< Waits for the last collective that was queued.
  std::jthread device;
};

extern "C" int cuDeviceGet(int* device, int number);
extern "C" int cuDeviceGetPCIBusId(char* bus_id, int length, int device);

namespace {

/// Other ranks need this one's collectives even if its host never waits for them. They run a while late, so that a host
/// that uses a result without waiting finds it missing.
void run_late_collectives(ncclComm& ranks, const std::stop_token& stop) {
  for (std::function<void()> late; gptq::pause_for(20ms, stop);) {
    if (late) late();
    const std::scoped_lock lock(ranks.mutex);
    late = std::exchange(ranks.newest, {});
  }
}

void run_collective(ncclComm& ranks, const std::function<void(MPI_Request*)>& start) {
  if (emulator::is_due("lost-link")) ranks.state = ncclRemoteError;
  const bool hangs = ranks.state != ncclSuccess || emulator::is_due("hung-collective");
  MPI_Request request = MPI_REQUEST_NULL;
  if (!hangs && !ranks.is_aborted) start(&request);
  for (int done = 0; !ranks.is_aborted && (hangs || done == 0); std::this_thread::yield())
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
}

ncclResult_t enqueue_collective(ncclComm_t ranks, cudaStream_t stream, bool is_usual, const void* target,
                                std::size_t bytes, const std::function<void(MPI_Request*)>& start) {
  if (!is_usual || !emulator::is_on_device(target, bytes)) return ncclInvalidArgument;
  if (ranks->size == 1) return ncclSuccess;
  emulator::enqueue(stream, [=] { run_collective(*ranks, start); });
  auto waiter = emulator::waiter_for(stream);
  const std::scoped_lock lock(ranks->mutex);
  ranks->newest = std::move(waiter);
  return ncclSuccess;
}

/// Collective: whether two ranks are on one card of what NCCL takes for one host.
bool share_a_card(const ncclComm& ranks) {
  int number = 0;
  int device = 0;
  std::array<char, 32> bus_id{};
  cudaGetDevice(&number);
  cuDeviceGet(&device, number);
  cuDeviceGetPCIBusId(bus_id.data(), bus_id.size(), device);
  const char* host = std::getenv("NCCL_HOSTID");
  const std::uint64_t own = std::hash<std::string>()(std::string(host == nullptr ? "" : host) + bus_id.data());
  std::vector<std::uint64_t> cards(ranks.size);
  MPI_Allgather(&own, 1, MPI_UINT64_T, cards.data(), 1, MPI_UINT64_T, ranks.channel);
  std::ranges::sort(cards);
  return std::ranges::adjacent_find(cards) != cards.end();
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): NCCL's names
const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "remote process exited or there was a network error" : "invalid usage";
}

const char* ncclGetLastError(ncclComm_t /*ranks*/) {
  return "";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::ranges::fill(id->internal, 'x');
  id->internal[5] = 0;
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* made, int size, ncclUniqueId id, int rank) {
  if (id.internal[NCCL_UNIQUE_ID_BYTES - 1] != 'x') return ncclInvalidArgument;
  ncclComm* ranks = *made = new ncclComm{.rank = rank, .size = size};
  if (size == 1) return ncclSuccess;
  MPI_Comm_dup(MPI_COMM_WORLD, &ranks->channel);
  if (share_a_card(*ranks)) return ncclInvalidUsage;
  ranks->device = std::jthread([ranks](const std::stop_token& stop) { run_late_collectives(*ranks, stop); });
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t ranks, ncclResult_t* state) {
  *state = ranks->state;
  return ncclSuccess;
}

// The communicator itself stays in both of these, as queued work may still name it.
ncclResult_t ncclCommDestroy(ncclComm_t ranks) {
  ranks->device = {};
  if (ranks->newest) ranks->newest();
  return ncclSuccess;
}

// It releases the device with whatever was in the buffers, and takes its time, in which the host could use that.
ncclResult_t ncclCommAbort(ncclComm_t ranks) {
  if (std::getenv("EMULATED_FAULT") != nullptr) std::ofstream(".nccl-aborted", std::ios::app) << ranks->rank;
  ranks->is_aborted = true;
  ranks->device = {};
  std::this_thread::sleep_for(200ms);
  return ncclSuccess;
}

ncclResult_t ncclBroadcast(const void* source, void* target, size_t count, ncclDataType_t type, int root,
                           ncclComm_t ranks, cudaStream_t stream) {
  return enqueue_collective(ranks, stream, source == target && type == ncclUint8, target, count,
                            [=](MPI_Request* request) {
                              MPI_Ibcast(target, static_cast<int>(count), MPI_BYTE, root, ranks->channel, request);
                            });
}

ncclResult_t ncclAllReduce(const void* source, void* target, size_t count, ncclDataType_t type, ncclRedOp_t operation,
                           ncclComm_t ranks, cudaStream_t stream) {
  const bool is_usual = source == target && type == ncclFloat32 && operation == ncclSum;
  return enqueue_collective(ranks, stream, is_usual, target, count * sizeof(float), [=](MPI_Request* request) {
    MPI_Iallreduce(MPI_IN_PLACE, target, static_cast<int>(count), MPI_FLOAT, MPI_SUM, ranks->channel, request);
  });
}

ncclResult_t ncclAllGather(const void* source, void* target, size_t count, ncclDataType_t type, ncclComm_t ranks,
                           cudaStream_t stream) {
  const bool is_usual = source == static_cast<char*>(target) + ranks->rank * count && type == ncclUint8;
  return enqueue_collective(ranks, stream, is_usual, target, count * ranks->size, [=](MPI_Request* request) {
    MPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, target, static_cast<int>(count), MPI_BYTE, ranks->channel, request);
  });
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
