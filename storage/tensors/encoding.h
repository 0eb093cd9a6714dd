#pragma once

#include <functional>
#include <span>

#include "kernels/core/view.h"
#include "storage/tensors/tensor_info.h"

namespace gptq {

/// A float matrix, or a stack of them, that its files hold as codes with a scale for each block. The codes are E4M3,
/// signed bytes, or packed along the rows as in compressed-tensors.
struct Encoding {
  using Reader = std::function<void(const TensorInfo& part, Index offset, std::span<std::byte> target)>;

  TensorInfo codes;
  TensorInfo scales;
  std::optional<TensorInfo> zero_points;
  int packed_bits = 0;  ///< Zero for codes of a byte each.
  Index block_rows = 0;
  Index block_cols = 0;

  /// That of the decoded tensor.
  [[nodiscard]] Shape shape() const;
  /// Finds the block's size from the scales' shape, unless `declared` fits it. Returns false if the parts do not fit.
  [[nodiscard]] bool settle_blocks(const Shape& declared);

  /// Decodes the rows from `first_row` on, counted through the whole stack, into a float matrix.
  void decode(const Reader& read, Index first_row, HostView target) const;
};

}  // namespace gptq
