#pragma once

// This header, grid.h and operations.h are all that the .cu files see of the host code. nvcc compiles them as C++20,
// with an older GCC's library, so they hold plain structs and nothing that allocates.

#include <cstddef>
#include <span>

#include "kernels/core/dtype.h"

namespace gptq {

/// Host and device memory are different types, even on the CPU back end, so that mixing them does not compile.
enum class Space : std::uint8_t { host, device };

/// A row-major matrix in memory that someone else owns. The default view is empty and stands for "none".
template <Space>
struct View {
  std::byte* data = nullptr;
  DType type = DType::f32;
  Index rows = 0;
  Index cols = 0;
  Index stride = 0;  ///< Elements from the start of one row to the next.

  [[nodiscard]] constexpr bool empty() const { return rows == 0 || cols == 0; }
  [[nodiscard]] constexpr Index size() const { return rows * cols; }
  [[nodiscard]] constexpr Index row_bytes() const { return cols * size_of(type); }
  [[nodiscard]] constexpr Index stride_bytes() const { return stride * size_of(type); }
  [[nodiscard]] constexpr Index bytes() const { return rows * row_bytes(); }
  [[nodiscard]] constexpr bool contiguous() const { return stride == cols || rows <= 1; }

  template <class T = std::byte>
  [[nodiscard]] constexpr T* at(Index row, Index col = 0) const {
    return reinterpret_cast<T*>(data + (row * stride + col) * size_of(type));
  }

  [[nodiscard]] constexpr View block(Range row_range, Range col_range) const {
    return {at(row_range.begin, col_range.begin), type, row_range.size(), col_range.size(), stride};
  }
  [[nodiscard]] constexpr View row_block(Range range) const { return block(range, {0, cols}); }
  [[nodiscard]] constexpr View col_block(Range range) const { return block({0, rows}, range); }
  [[nodiscard]] constexpr View top(Index count) const { return row_block({0, count}); }

  /// The main diagonal, as one column.
  [[nodiscard]] constexpr View diagonal() const { return {data, type, rows < cols ? rows : cols, 1, stride + 1}; }

  /// The start of a contiguous matrix's memory, as a contiguous matrix of no more elements.
  [[nodiscard]] constexpr View reshaped(Index new_rows, Index new_cols) const {
    return {data, type, new_rows, new_cols, new_cols};
  }

  /// The elements of a contiguous matrix.
  template <class T = std::byte>
  [[nodiscard]] std::span<T> span() const {
    return {at<T>(0), static_cast<std::size_t>(bytes()) / sizeof(T)};
  }
};

using HostView = View<Space::host>;
using DeviceView = View<Space::device>;

}  // namespace gptq
