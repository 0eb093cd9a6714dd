#pragma once

// Stands in for CUDA's header of this name, so that an ordinary compiler builds our kernels for the emulator.

#include <cuda_runtime_api.h>

#include <bit>
#include <functional>

#undef __shared__
#define __shared__ static  // blocks run one after another

#undef __launch_bounds__
#define __launch_bounds__(...)

extern uint3 threadIdx;
extern uint3 blockIdx;

inline int __float_as_int(float value) {
  return std::bit_cast<int>(value);
}
inline float __int_as_float(int bits) {
  return std::bit_cast<float>(bits);
}

void __syncthreads(int line = __builtin_LINE());
float __shfl_xor_sync(unsigned lanes, float value, int distance);

cudaError_t emulate_launch(const cudaLaunchConfig_t& config, const void* identity, const std::function<void()>& thread);

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments... arguments) {
  return emulate_launch(*config, reinterpret_cast<const void*>(kernel), [=] { kernel(arguments...); });
}
