#pragma once

// A GPU made of plain C++, behind CUDA's own interfaces. It checks what can be checked of the CUDA back end without a
// GPU: indexing, barriers, library arguments and the order of streams. It says nothing about speed, or about how the
// real libraries behave.
//
// It is as awkward as CUDA allows. Work runs only when something waits for it, device memory faults when the host
// touches it, and it starts out as NaN. One warp runs as far as it can before the next starts. These variables set it
// up:
//
//   EMULATED_GPUS           the number of devices [1]
//   EMULATED_MIG            if 1, they are all instances of one card
//   EMULATED_CAPABILITY     their compute capability [90]
//   EMULATED_DRIVER         the driver's version of CUDA, such as 12080
//   EMULATED_EAGER_KERNELS  if set, kernels run at once, which shows those that do not wait for a copy
//   EMULATED_BROKEN_KERNEL  the Nth different kernel or library call to be launched does nothing
//   EMULATED_FAULT          hung-kernel, crashed-kernel, hung-collective or lost-link
//   EMULATED_FAULT_AFTER    a file: the fault waits until that exists
//
// With a fault, a rank that aborts NCCL adds its number to the file .nccl-aborted.

#include <cuda_runtime_api.h>

#include <functional>
#include <string_view>

namespace emulator {

int setting(const char* name, int otherwise);
/// Whether EMULATED_FAULT names this one, and its time has come.
bool is_due(std::string_view fault);
int capability();

/// Whether all of a range was allocated on the device.
bool is_on_device(const void* start, std::size_t bytes);

/// Any thread may call these. Queued work runs on whichever thread waits for it, one piece at a time.
void enqueue(cudaStream_t stream, std::function<void()> work);
/// The same for a kernel, which may meet with the faults above. `identity` is equal for launches of the same code.
cudaError_t launch(cudaStream_t stream, const void* identity, std::function<void()> kernel);
/// Returns what waits for all that is queued on the stream now.
std::function<void()> waiter_for(cudaStream_t stream);

}  // namespace emulator
