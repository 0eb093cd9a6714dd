// Kernel launches. Every thread of a block is a fiber, which runs until it reaches a barrier or a shuffle.

#include <cuda_runtime.h>

#include <array>
#include <boost/context/fiber.hpp>
#include <boost/context/pooled_fixedsize_stack.hpp>
#include <cstdlib>
#include <vector>

#include "tests/cuda_emulator/emulator.h"

namespace {

using Fiber = boost::context::fiber;

constexpr unsigned kLargestBlock = 1024;

std::array<Fiber, kLargestBlock> schedulers;  // where each thread goes back to

/// Returns whether any thread waited for the others.
bool run_block_in_fibers(unsigned threads, const std::function<void()>& kernel) {
  static boost::context::pooled_fixedsize_stack stacks(std::size_t{64} * 1024);
  std::vector<Fiber> fibers;
  for (unsigned thread = 0; thread < threads; ++thread) {
    fibers.emplace_back(std::allocator_arg, stacks, [&kernel, thread](Fiber&& scheduler) {
      schedulers[thread] = std::move(scheduler);
      kernel();
      return std::move(schedulers[thread]);
    });
  }
  int round = 0;
  for (bool running = true; running; ++round) {
    running = false;
    for (unsigned turn = 0; turn < threads; ++turn) {
      threadIdx.x =
          (round + blockIdx.x) % 2 == 0 ? turn : threads - 1 - turn;  // a missing barrier shows one way or the other
      Fiber& fiber = fibers[threadIdx.x];
      if (fiber) fiber = std::move(fiber).resume();
      running = running || fiber;
    }
  }
  return round > 1;
}

}  // namespace

uint3 threadIdx;
uint3 blockIdx;

void __syncthreads() {
  Fiber& scheduler = schedulers[threadIdx.x];
  scheduler = std::move(scheduler).resume();
}

float __shfl_xor_sync(unsigned /*lanes*/, float value, int distance) {
  static std::array<float, kLargestBlock> offered;
  offered[threadIdx.x] = value;
  __syncthreads();
  const float taken = offered[threadIdx.x ^ static_cast<unsigned>(distance)];
  __syncthreads();
  return taken;
}

cudaError_t emulate_launch(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  const unsigned blocks = config.gridDim.x;
  const unsigned threads = config.blockDim.x;
  if (blocks == 0 || threads == 0 || threads > kLargestBlock) return cudaErrorInvalidConfiguration;
  emulator::enqueue(config.stream, [=] {
    blockIdx.x = 0;
    const bool needs_fibers = run_block_in_fibers(threads, thread);
    for (blockIdx.x = 1; blockIdx.x < blocks; ++blockIdx.x) {
      if (needs_fibers) {
        run_block_in_fibers(threads, thread);
      } else {
        for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) thread();
      }
    }
  });
  return std::getenv("EMULATED_EAGER_KERNELS") == nullptr ? cudaSuccess : cudaStreamSynchronize(config.stream);
}
