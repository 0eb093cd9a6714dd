// The driver, memory, streams and events.

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <filesystem>
#include <limits>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "kernels/core/guards.h"
#include "tests/cuda_emulator/emulator.h"

struct CUstream_st {
  std::deque<std::function<void()>> pending;
  std::size_t started = 0;
};

struct CUevent_st {
  cudaStream_t stream = nullptr;
  std::size_t position = 0;
};

namespace {

using emulator::setting;

constexpr std::size_t kLargestPitch = std::numeric_limits<int>::max();

std::recursive_mutex mutex;  // for the streams and the blocks, and held while work runs
std::map<char*, std::size_t> device_blocks;
std::atomic<cudaError_t> sticky_error = cudaSuccess;
int current_device = 0;

void run_until(CUevent_st event) {
  while (event.stream->started < event.position) {
    const auto work = std::move(event.stream->pending.front());
    event.stream->pending.pop_front();
    ++event.stream->started;
    work();
  }
}

cudaError_t wait_on_host(CUevent_st event) {
  const std::scoped_lock lock(mutex);
  if (event.stream->started >= event.position) return sticky_error;
  for (const auto& [block, bytes] : device_blocks) mprotect(block, bytes, PROT_READ | PROT_WRITE);
  run_until(event);
  for (const auto& [block, bytes] : device_blocks) mprotect(block, bytes, PROT_NONE);
  return sticky_error;
}

CUevent_st end_of(cudaStream_t stream) {
  const std::scoped_lock lock(mutex);
  return {stream, stream->started + stream->pending.size()};
}

bool is_broken(const void* kernel) {
  static const int broken = setting("EMULATED_BROKEN_KERNEL", -1);
  static std::vector<const void*> seen;
  if (broken < 0) return false;
  if (!std::ranges::contains(seen, kernel)) seen.push_back(kernel);
  if (broken >= std::ssize(seen) || seen[broken] != kernel) return false;
  [[maybe_unused]] static const int told = std::fputs("Emulated GPU: a kernel is broken\n", stderr);
  return true;
}

cudaError_t queue_rows(cudaStream_t stream, std::size_t rows, const std::function<void(std::size_t)>& do_row) {
  emulator::enqueue(stream, [=] {
    for (std::size_t row = 0; row < rows; ++row) do_row(row);
  });
  return sticky_error;
}

}  // namespace

int emulator::setting(const char* name, int otherwise) {
  const char* value = std::getenv(name);
  return value == nullptr ? otherwise : static_cast<int>(std::strtol(value, nullptr, 10));
}

bool emulator::is_due(std::string_view fault) {
  static const char* const chosen = std::getenv("EMULATED_FAULT");
  static const char* const after = std::getenv("EMULATED_FAULT_AFTER");
  return chosen != nullptr && fault == chosen && (after == nullptr || std::filesystem::exists(after));
}

int emulator::capability() {
  return setting("EMULATED_CAPABILITY", 90);
}

bool emulator::is_on_device(const void* start, std::size_t bytes) {
  const std::scoped_lock lock(mutex);
  const auto* first = static_cast<const char*>(start);
  return bytes == 0 || std::ranges::any_of(device_blocks, [&](const auto& block) {
           return first >= block.first && first + bytes <= block.first + block.second;
         });
}

void emulator::enqueue(cudaStream_t stream, std::function<void()> work) {
  const std::scoped_lock lock(mutex);
  stream->pending.push_back(std::move(work));
}

cudaError_t emulator::launch(cudaStream_t stream, const void* identity, std::function<void()> kernel) {
  static const bool is_eager = std::getenv("EMULATED_EAGER_KERNELS") != nullptr;
  if (is_broken(identity)) return cudaSuccess;
  enqueue(stream, [kernel = std::move(kernel)] {
    while (is_due("hung-kernel")) std::this_thread::yield();  // the driver spins too
    if (is_due("crashed-kernel")) sticky_error = cudaErrorIllegalAddress;
    if (sticky_error == cudaSuccess) kernel();
  });
  return is_eager ? cudaStreamSynchronize(stream) : sticky_error.load();
}

std::function<void()> emulator::waiter_for(cudaStream_t stream) {
  return [end = end_of(stream)] { wait_on_host(end); };
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): CUDA's names
extern "C" {

int cuInit(unsigned /*flags*/) {
  return setting("EMULATED_GPUS", 1) > 0 ? 0 : 100;
}

int cuDriverGetVersion(int* version) {
  *version = setting("EMULATED_DRIVER", CUDART_VERSION);
  return 0;
}

int cuDeviceGetCount(int* count) {
  *count = setting("EMULATED_GPUS", 1);
  return 0;
}

// As under Slurm's binding, CUDA_VISIBLE_DEVICES may name the card that is seen as number 0.
int cuDeviceGet(int* device, int number) {
  *device = setting("CUDA_VISIBLE_DEVICES", 0) + number;
  return 0;
}

int cuDeviceGetUuid_v2(unsigned char* uuid, int device) {
  std::memset(uuid, device, 16);
  return 0;
}

int cuDeviceGetPCIBusId(char* bus_id, int length, int device) {
  return std::snprintf(bus_id, length, "0000:%02x:00.0", setting("EMULATED_MIG", 0) != 0 ? 0 : device) < length ? 0 : 1;
}

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorIllegalAddress) return "an illegal memory access was encountered";
  return error == cudaErrorMemoryAllocation ? "out of memory" : "invalid argument";
}

cudaError_t cudaGetDevice(int* number) {
  *number = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int number) {
  current_device = number;
  return number < setting("EMULATED_GPUS", 1) ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*number*/) {
  std::ranges::copy(std::string_view("Emulated GPU"), properties->name);
  properties->major = emulator::capability() / 10;
  properties->minor = emulator::capability() % 10;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  *free = *total = std::size_t{8} << 30U;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** block, std::size_t bytes) {
  *block = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (*block == MAP_FAILED) return cudaErrorMemoryAllocation;
  madvise(*block, bytes, MADV_HUGEPAGE);  // every wait changes the protection of each page
  std::memset(*block, 0xFF, bytes);
  mprotect(*block, bytes, PROT_NONE);
  const std::scoped_lock lock(mutex);
  device_blocks[static_cast<char*>(*block)] = bytes;
  return cudaSuccess;
}

cudaError_t cudaFree(void* block) {
  const std::scoped_lock lock(mutex);
  const std::size_t bytes = device_blocks.extract(static_cast<char*>(block)).mapped();
  gptq::set_addressable(block, bytes, true);
  munmap(block, bytes);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** block, std::size_t bytes, unsigned /*flags*/) {
  *block = std::memset(::operator new(bytes), 0xFF, bytes);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* block) {
  ::operator delete(block);
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  static std::deque<CUstream_st> streams;  // they stay, as a queued wait may name one that was destroyed
  *stream = &streams.emplace_back();
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t /*stream*/) {
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return wait_on_host(end_of(stream));
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  emulator::enqueue(stream, [recorded = *event] { run_until(recorded); });
  return cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* argument) {
  emulator::enqueue(stream, [=] { function(argument); });
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  *event = end_of(stream);
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return wait_on_host(*event);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaMemcpy2DAsync(void* target, std::size_t target_pitch, const void* source, std::size_t source_pitch,
                              std::size_t width, std::size_t height, cudaMemcpyKind /*kind*/, cudaStream_t stream) {
  if (width > std::min(target_pitch, source_pitch) || std::max(target_pitch, source_pitch) > kLargestPitch)
    return cudaErrorInvalidPitchValue;
  // Within a device, CUDA promises only the pitches that cudaMallocPitch gives.
  if (emulator::is_on_device(target, 1) && emulator::is_on_device(source, 1) &&
      (target_pitch | source_pitch) % 512 != 0)
    return cudaErrorInvalidPitchValue;
  return queue_rows(stream, height, [=](std::size_t row) {
    std::memcpy(static_cast<char*>(target) + row * target_pitch, static_cast<const char*>(source) + row * source_pitch,
                width);
  });
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, std::size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  return queue_rows(stream, 1, [=](std::size_t /*row*/) { std::memcpy(target, source, bytes); });
}

cudaError_t cudaMemset2DAsync(void* target, std::size_t pitch, int value, std::size_t width, std::size_t height,
                              cudaStream_t stream) {
  if (width > pitch || pitch > kLargestPitch) return cudaErrorInvalidPitchValue;
  return queue_rows(stream, height,
                    [=](std::size_t row) { std::memset(static_cast<char*>(target) + row * pitch, value, width); });
}

cudaError_t cudaMemsetAsync(void* target, int value, std::size_t bytes, cudaStream_t stream) {
  return queue_rows(stream, 1, [=](std::size_t /*row*/) { std::memset(target, value, bytes); });
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
