#pragma once

// The tensor cores' instructions, from sm_80 on. All lanes of a warp take part, and each holds a few entries of every
// matrix: lane l has columns 2 · (l % 4) and the next of row l / 4, in each square of 8 x 8.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

namespace gptq::cuda {

/// Reads four squares of 16-bit entries from shared memory. Lane l names row l % 8 of square l / 8.
template <bool Transposed>
__device__ inline void load_squares(std::uint32_t (&squares)[4], const void* row) {
  const auto address = static_cast<std::uint32_t>(__cvta_generic_to_shared(row));
#define GPTQ_LDMATRIX(option)                                                           \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" option ".shared.b16 {%0,%1,%2,%3},[%4];" \
               : "=r"(squares[0]), "=r"(squares[1]), "=r"(squares[2]), "=r"(squares[3]) \
               : "r"(address)                                                           \
               : "memory")
  if constexpr (Transposed) {
    GPTQ_LDMATRIX(".trans");
  } else {
    GPTQ_LDMATRIX("");
  }
}

/// c += a · bᵀ. c is 16 x 8, its upper square first. a is 16 x 16: its left squares, then its right ones. b is 8 x 16.
template <class Half>
__device__ inline void multiply_add(float (&c)[4], const std::uint32_t (&a)[4], std::uint32_t b_left,
                                    std::uint32_t b_right) {
#if __CUDA_ARCH__ >= 800
#define GPTQ_MMA(type)                                                                                                 \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};" \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                                                 \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_left), "r"(b_right))
  if constexpr (std::is_same_v<Half, __half>) {
    GPTQ_MMA("f16");
  } else {
    GPTQ_MMA("bf16");
  }
#else
  __trap();
#endif
}

/// One instruction, good to two units in the last place. It flushes tiny results to zero.
__device__ inline float power_of_two(float exponent) {
  float power = 0;
  asm("ex2.approx.ftz.f32 %0,%1;" : "=f"(power) : "f"(exponent));
  return power;
}

}  // namespace gptq::cuda
