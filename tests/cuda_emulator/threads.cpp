// Kernel launches. Every thread of a block is a fiber, which runs until it reaches a barrier or a shuffle.

#include <cuda_runtime.h>

#include <array>
#include <boost/context/fiber.hpp>
#include <boost/context/pooled_fixedsize_stack.hpp>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <vector>

#include "tests/cuda_emulator/emulator.h"

namespace {

using Fiber = boost::context::fiber;

constexpr unsigned kLargestBlock = 1024;
constexpr unsigned kWarpSize = 32;

struct Thread {
  enum class State : std::uint8_t { ready, at_shuffle, at_barrier, done };

  Fiber other_side;  ///< The thread while it waits, and the scheduler while it runs.
  State state = State::ready;
  int line = 0;  ///< Of its barrier.
  unsigned mask = 0;
  unsigned partner = 0;
  float offered = 0;
  float taken = 0;
};
using enum Thread::State;

std::span<Thread> block_threads;  // empty while a kernel runs without fibers

[[noreturn]] void fault(const char* what) {
  static_cast<void>(std::fprintf(stderr, "Emulated GPU, block %u: %s\n", blockIdx.x, what));
  std::abort();
}

Thread& own_thread() {
  if (block_threads.empty()) fault("a thread waits for others, though none did in the kernel's first block");
  return block_threads[threadIdx.x];
}

void wait_in(Thread& thread, Thread::State state) {
  thread.state = state;
  thread.other_side = std::move(thread.other_side).resume();
}

unsigned in_order(unsigned turn, unsigned count, bool backwards) {
  return backwards ? count - 1 - turn : turn;
}

/// A shuffle waits only for the lanes of its own warp that its mask names. Returns whether there was one.
bool finish_shuffle(std::span<Thread> warp) {
  bool found = false;
  unsigned at_barriers = 0;
  for (unsigned lane = 0; lane < warp.size(); ++lane) at_barriers |= (warp[lane].state == at_barrier ? 1U : 0U) << lane;
  for (Thread& thread : warp) {
    if (thread.state != at_shuffle) continue;
    if ((thread.mask & at_barriers) != 0) fault("a shuffle waits for a lane that waits at a barrier");
    const bool has_partner = thread.partner < warp.size() && (thread.mask >> thread.partner & 1U) != 0 &&
                             warp[thread.partner].state == at_shuffle;
    thread.taken = has_partner ? warp[thread.partner].offered : NAN;  // undefined on a GPU
    found = true;
  }
  for (Thread& thread : warp) thread.state = thread.state == at_shuffle ? ready : thread.state;
  return found;
}

/// Until all its lanes have ended or reached a barrier. Returns whether it shuffled.
bool run_warp(unsigned first, bool backwards) {
  const std::span<Thread> warp =
      block_threads.subspan(first, std::min<std::size_t>(kWarpSize, block_threads.size() - first));
  for (bool has_shuffled = false;; has_shuffled = true) {
    for (unsigned turn = 0; turn < warp.size(); ++turn) {
      threadIdx.x = first + in_order(turn, warp.size(), backwards);
      Thread& thread = block_threads[threadIdx.x];
      if (thread.state != ready) continue;
      Fiber waiting = std::move(thread.other_side).resume();
      thread.other_side = std::move(waiting);
    }
    if (!finish_shuffle(warp)) return has_shuffled;
  }
}

/// Threads that have ended are not waited for. Returns whether any was at a barrier.
bool finish_barrier() {
  int line = 0;
  for (Thread& thread : block_threads) {
    if (thread.state != at_barrier) continue;
    if (line != 0 && line != thread.line) fault("threads wait at different barriers");
    line = thread.line;
    thread.state = ready;
  }
  return line != 0;
}

/// Returns whether any thread waited for another.
bool run_block_in_fibers(unsigned count, const std::function<void()>& kernel, bool backwards) {
  static boost::context::pooled_fixedsize_stack stacks(std::size_t{64} * 1024);
  std::vector<Thread> threads(count);
  block_threads = threads;
  for (Thread& thread : threads) {
    thread.other_side = Fiber(std::allocator_arg, stacks, [&kernel, &thread](Fiber&& scheduler) {
      thread.other_side = std::move(scheduler);
      kernel();
      thread.state = done;
      return std::move(thread.other_side);
    });
  }
  const unsigned warps = (count + kWarpSize - 1) / kWarpSize;
  bool has_waited = false;
  for (bool goes_on = true; goes_on; has_waited = has_waited || goes_on) {
    for (unsigned turn = 0; turn < warps; ++turn)
      has_waited = run_warp(in_order(turn, warps, backwards) * kWarpSize, backwards) || has_waited;
    goes_on = finish_barrier();
  }
  block_threads = {};
  return has_waited;
}

// A missing barrier shows in one order of the threads or in the other, so blocks and launches take turns at both.
void run_kernel(unsigned blocks, unsigned threads, const std::function<void()>& kernel) {
  static unsigned launches = 0;
  ++launches;
  bool needs_fibers = true;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    const bool backwards = (launches + blockIdx.x) % 2 == 0;
    if (needs_fibers) {
      needs_fibers = run_block_in_fibers(threads, kernel, backwards) || blockIdx.x > 0;
      continue;
    }
    for (unsigned turn = 0; turn < threads; ++turn) {
      threadIdx.x = in_order(turn, threads, backwards);
      kernel();
    }
  }
}

}  // namespace

uint3 threadIdx;
uint3 blockIdx;

void __syncthreads(int line) {
  Thread& thread = own_thread();
  thread.line = line;
  wait_in(thread, at_barrier);
}

float __shfl_xor_sync(unsigned lanes, float value, int distance) {
  Thread& thread = own_thread();
  thread.mask = lanes;
  thread.partner = (threadIdx.x ^ static_cast<unsigned>(distance)) % kWarpSize;
  thread.offered = value;
  wait_in(thread, at_shuffle);
  return thread.taken;
}

cudaError_t emulate_launch(const cudaLaunchConfig_t& config, const void* identity,
                           const std::function<void()>& thread) {
  const unsigned blocks = config.gridDim.x;
  const unsigned threads = config.blockDim.x;
  if (blocks == 0 || threads == 0 || threads > kLargestBlock) return cudaErrorInvalidConfiguration;
  return emulator::launch(config.stream, identity, [=] { run_kernel(blocks, threads, thread); });
}
