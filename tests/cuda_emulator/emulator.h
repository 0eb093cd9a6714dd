#pragma once

// A GPU made of plain C++, behind CUDA's own interfaces. It checks what can be checked of the CUDA back end without a
// GPU: indexing, barriers, library arguments and the order of streams. It says nothing about speed, or about how the
// real libraries behave.
//
// It is as awkward as CUDA allows. Work runs only when something waits for it, device memory faults when the host
// touches it, and it starts out as NaN. With EMULATED_EAGER_KERNELS set, kernels run at once instead, which shows those
// that do not wait for a copy.

#include <cuda_runtime_api.h>

#include <functional>

namespace emulator {

void enqueue(cudaStream_t stream, std::function<void()> work);

}  // namespace emulator
