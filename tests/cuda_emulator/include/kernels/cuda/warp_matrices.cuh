#pragma once

// Stands in for the header of this name, with the layouts that the PTX manual gives for ldmatrix and mma.m16n8k16.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <array>
#include <cmath>
#include <cstdint>

namespace gptq::cuda {

/// What each lane of this thread's warp offers. A lane that runs ahead offers its next in the other array.
template <class Offer>
const std::array<Offer, 32>& offers_of_warp(const Offer& own) {
  static std::array<std::array<std::array<Offer, 32>, 2>, 32> by_warp;
  static std::array<unsigned, 1024> turns;
  auto& offers = by_warp[threadIdx.x / 32][turns[threadIdx.x]++ % 2];
  offers[threadIdx.x % 32] = own;
  __shfl_xor_sync(~0U, 0, 0);
  return offers;
}

template <bool Transposed>
void load_squares(std::uint32_t (&squares)[4], const void* row) {
  std::array<std::uint16_t, 8> own{};
  std::memcpy(own.data(), row, sizeof own);
  const auto& rows = offers_of_warp(own);
  const unsigned down = threadIdx.x % 32 / 4;
  const unsigned across = threadIdx.x % 4 * 2;
  for (unsigned square = 0; square < 4; ++square) {
    const auto entry = [&](unsigned col) -> std::uint32_t {
      return Transposed ? rows[8 * square + col][down] : rows[8 * square + down][col];
    };
    squares[square] = entry(across) | entry(across + 1) << 16U;
  }
}

template <class Half>
void multiply_add(float (&c)[4], const std::uint32_t (&a)[4], std::uint32_t b_left, std::uint32_t b_right) {
  // A lane's four entries of each row that it has a share of: the upper and the lower one of a, and that of b.
  using Share = std::array<float, 4>;
  const auto share = [](std::uint32_t left, std::uint32_t right) -> Share {
    const auto value = [](std::uint32_t bits) {
      return static_cast<float>(std::bit_cast<Half>(static_cast<std::uint16_t>(bits)));
    };
    return {value(left), value(left >> 16U), value(right), value(right >> 16U)};
  };
  const std::array own{share(a[0], a[2]), share(a[1], a[3]), share(b_left, b_right)};
  const auto& shares = offers_of_warp(own);
  for (unsigned entry = 0; entry < 4; ++entry) {
    const unsigned row = threadIdx.x % 32 / 4;
    const unsigned col = threadIdx.x % 4 * 2 + entry % 2;
    for (unsigned k = 0; k < 16; ++k)
      c[entry] += shares[4 * row + k / 4][entry / 2][k % 4] * shares[4 * col + k / 4][2][k % 4];
  }
}

inline float power_of_two(float exponent) {
  return std::exp2(exponent);
}

}  // namespace gptq::cuda
