#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <new>
#include <type_traits>

#include "kernels/core/integers.h"
#include "kernels/core/view.h"

namespace gptq {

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
  auto* memory = static_cast<std::byte*>(::operator new(rows * cols * size_of(type)));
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
