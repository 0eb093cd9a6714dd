#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/core/dtype.h"

namespace gptq {

using Shape = std::vector<Index>;

struct Encoding;

/// A tensor in a file.
struct TensorInfo {
  std::string dtype;  ///< As safetensors spells it, such as "BF16".
  Shape shape;
  Index bytes = 0;
  std::string file;
  Index offset = 0;
  Shape strides;                    ///< In elements. Empty for a row-major tensor, as nearly all are.
  std::optional<Index> zip_header;  ///< If set, `offset` counts from the data of the zip member that starts there.
  std::shared_ptr<const Encoding> encoding;  ///< If set, the tensor is decoded from other ones as it is read.

  /// A tensor that is yet to be given a place.
  static TensorInfo of(DType type, const Shape& shape);

  /// The length of one dimension, or zero if it has no such dimension.
  [[nodiscard]] Index length(std::size_t dimension) const { return dimension < shape.size() ? shape[dimension] : 0; }
  /// Its element type. Empty for a type that is only ever copied.
  [[nodiscard]] std::optional<DType> type() const;
};

constexpr bool is_float(std::optional<DType> type) {
  return type == DType::f32 || type == DType::f16 || type == DType::bf16;
}

using TensorTable = std::map<std::string, TensorInfo>;

Index bytes_in(const TensorTable& tensors);

/// A tensor's size. Empty for an unknown type, a negative length, or a size past 2^56 bytes.
std::optional<Index> tensor_bytes(const std::string& dtype, const Shape& shape);

/// The bytes from a strided tensor's first element to the end of its last. Empty for impossible strides.
std::optional<Index> stored_extent(const TensorInfo& tensor);

/// A strided tensor's elements in row-major order, out of those bytes.
std::string in_row_major_order(const TensorInfo& tensor, std::string_view stored);

}  // namespace gptq
