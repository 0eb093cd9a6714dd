#include "kernels/core/host_math.h"

#include <cstring>

#include "kernels/cpu/simd.h"

namespace gptq {
namespace {

template <class Bits>
bool no_exponent_is_full(std::span<const Bits> values, Bits exponent) {
  Bits found = 0;  // no early exit, so that the loop is vectorized
  for (const Bits value : values) found |= (value & exponent) == exponent ? 1 : 0;
  return found == 0;
}

}  // namespace

void convert(HostView source, HostView target) {
  if (source.empty()) return;
  const auto convert_row = cpu::row_kernels().convert_row;
  for (Index row = 0; row < source.rows; ++row) {
    if (source.type == target.type) {
      std::memcpy(target.at(row), source.at(row), source.row_bytes());
    } else {
      convert_row(source.at(row), source.type, target.at(row), target.type, source.cols);
    }
  }
}

void transpose(HostView source, HostView target) {
  const auto move_as = [&]<class Element>(Element /*type*/) {
    for (const Range rows : pieces_of({0, source.rows}, 16)) {  // a strip stays in the cache
      for (Index col = 0; col < source.cols; ++col) {
        for (Index row = rows.begin; row < rows.end; ++row)
          *target.at<Element>(col, row) = *source.at<Element>(row, col);
      }
    }
  };
  size_of(source.type) == 2 ? move_as(std::uint16_t{}) : move_as(std::uint32_t{});
}

bool all_finite(HostView matrix) {
  if (matrix.type == DType::f32) return no_exponent_is_full(matrix.span<const std::uint32_t>(), 0x7F800000U);
  const std::uint16_t exponent = matrix.type == DType::f16 ? 0x7C00 : 0x7F80;
  return no_exponent_is_full(matrix.span<const std::uint16_t>(), exponent);
}

Index count_zeros(HostView matrix) {
  if (matrix.type == DType::f32) return std::ranges::count(matrix.span<const float>(), 0.0F);
  return std::ranges::count_if(matrix.span<const std::uint16_t>(),
                               [](std::uint16_t bits) { return (bits & 0x7FFFU) == 0; });
}

Index count_zeros(const HostPacked& packed, Grid grid) {
  const Index inputs = packed.words.rows * 32 / grid.bits;
  const Index outputs = packed.words.cols;
  const Index stride = packed.words.stride;
  const auto* words = packed.words.at<const std::uint32_t>(0);
  const std::uint32_t without_sign = grid.is_float() ? 0x7F : 0xFF;
  std::vector<float> zeros(outputs, grid.is_float() ? 0 : static_cast<float>(grid.middle()));
  Index total = 0;
  for (Index input = 0; input < inputs; ++input) {
    const Index group = packed.group_of(input, grid.group_length(inputs));
    if (grid.has_zero_points()) convert(packed.zeros.row_block({group, group + 1}), view_of(zeros));
    std::int32_t count = 0;
    for (Index n = 0; n < outputs; ++n) {
      const auto code =
          unpacked_code(input, grid.bits, [&](Index row) { return words[row * stride + n]; }) & without_sign;
      count += static_cast<std::int32_t>(code) == static_cast<std::int32_t>(zeros[n]) ? 1 : 0;
    }
    total += count;
  }
  return total;
}

}  // namespace gptq
