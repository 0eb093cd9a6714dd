#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <new>
#include <span>
#include <type_traits>

#include "kernels/dtype.h"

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
    return static_cast<T*>(static_cast<void*>(data + (row * stride + col) * size_of(type)));
  }

  [[nodiscard]] constexpr View block(Range row_range, Range col_range) const {
    return {at(row_range.begin, col_range.begin), type, row_range.size(), col_range.size(), stride};
  }
  [[nodiscard]] constexpr View row_block(Range range) const { return block(range, {0, cols}); }
  [[nodiscard]] constexpr View col_block(Range range) const { return block({0, rows}, range); }
  [[nodiscard]] constexpr View top(Index count) const { return row_block({0, count}); }

  /// The main diagonal, as one column.
  [[nodiscard]] constexpr View diagonal() const { return {data, type, std::min(rows, cols), 1, stride + 1}; }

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

/// A matrix that keeps its memory alive. Copies share that memory.
template <Space S>
class Matrix : public View<S> {
 public:
  Matrix() = default;
  Matrix(std::shared_ptr<std::byte> memory, DType element, Index height, Index width)
      : View<S>{memory.get(), element, height, width, width}, memory_(std::move(memory)) {}

  /// A contiguous matrix as one row of bytes.
  [[nodiscard]] Matrix as_bytes() const { return {memory_, DType::u8, 1, this->bytes()}; }

 private:
  std::shared_ptr<std::byte> memory_;
};

using HostMatrix = Matrix<Space::host>;
using DeviceMatrix = Matrix<Space::device>;

/// Ordinary host memory, not initialized.
inline HostMatrix host_matrix(DType type, Index rows, Index cols) {
  auto* memory = static_cast<std::byte*>(::operator new(rows* cols* size_of(type)));
  return {{memory, [](std::byte* block) { ::operator delete(block); }}, type, rows, cols};
}

/// A vector of floats or 32-bit integers, as one row.
template <class Values>
HostView view_of(Values& values) {
  using Element = std::remove_cv_t<typename Values::value_type>;
  static_assert(std::is_same_v<Element, float> || std::is_same_v<Element, std::int32_t>);
  const Index count = std::ssize(values);
  return {reinterpret_cast<std::byte*>(const_cast<Element*>(values.data())),
          std::is_same_v<Element, float> ? DType::f32 : DType::i32, 1, count, count};
}

}  // namespace gptq
