#include "kernels/host_math.h"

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

}  // namespace gptq
