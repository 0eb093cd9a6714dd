// The driver, memory, streams and events. EMULATED_GPUS is the number of cards, and EMULATED_CAPABILITY their kind.

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <string_view>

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

std::map<void*, std::size_t> device_blocks;

int setting(const char* name, int otherwise) {
  const char* value = std::getenv(name);
  return value == nullptr ? otherwise : static_cast<int>(std::strtol(value, nullptr, 10));
}

void run_until(CUevent_st event) {
  while (event.stream->started < event.position) {
    const auto work = std::move(event.stream->pending.front());
    event.stream->pending.pop_front();
    ++event.stream->started;
    work();
  }
}

cudaError_t wait_on_host(CUevent_st event) {
  for (const auto& [block, bytes] : device_blocks) mprotect(block, bytes, PROT_READ | PROT_WRITE);
  run_until(event);
  for (const auto& [block, bytes] : device_blocks) mprotect(block, bytes, PROT_NONE);
  return cudaSuccess;
}

CUevent_st end_of(cudaStream_t stream) {
  return {stream, stream->started + stream->pending.size()};
}

}  // namespace

void emulator::enqueue(cudaStream_t stream, std::function<void()> work) {
  stream->pending.push_back(std::move(work));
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

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : "invalid argument";
}

cudaError_t cudaSetDevice(int number) {
  return number < setting("EMULATED_GPUS", 1) ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*number*/) {
  std::ranges::copy(std::string_view("Emulated GPU"), properties->name);
  properties->major = setting("EMULATED_CAPABILITY", 90) / 10;
  properties->minor = setting("EMULATED_CAPABILITY", 90) % 10;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  *free = *total = std::size_t{8} << 30U;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** block, std::size_t bytes) {
  *block = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (*block == MAP_FAILED) return cudaErrorMemoryAllocation;
  std::memset(*block, 0xFF, bytes);
  mprotect(*block, bytes, PROT_NONE);
  device_blocks[*block] = bytes;
  return cudaSuccess;
}

cudaError_t cudaFree(void* block) {
  munmap(block, device_blocks.extract(block).mapped());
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
  if (width > target_pitch || width > source_pitch) return cudaErrorInvalidPitchValue;
  emulator::enqueue(stream, [=] {
    for (std::size_t row = 0; row < height; ++row) {
      std::memcpy(static_cast<char*>(target) + row * target_pitch,
                  static_cast<const char*>(source) + row * source_pitch, width);
    }
  });
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return cudaMemcpy2DAsync(target, bytes, source, bytes, bytes, 1, kind, stream);
}

cudaError_t cudaMemset2DAsync(void* target, std::size_t pitch, int value, std::size_t width, std::size_t height,
                              cudaStream_t stream) {
  if (width > pitch) return cudaErrorInvalidPitchValue;
  emulator::enqueue(stream, [=] {
    for (std::size_t row = 0; row < height; ++row) std::memset(static_cast<char*>(target) + row * pitch, value, width);
  });
  return cudaSuccess;
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
