#pragma once

#include <functional>

#include "storage/tensors/tensor_store.h"

namespace gptq {

/// Pieces of reading that may run in any order, on any threads.
using Reads = std::vector<std::function<void()>>;

/// How a linear's float weight lies in a model's files. Whatever that is, it is read as [outputs, inputs].
struct StoredMatrix {
  std::string tensor;
  Index outputs = 0;
  Index inputs = 0;
  bool is_transposed = false;

  [[nodiscard]] Shape shape() const { return is_transposed ? Shape{inputs, outputs} : Shape{outputs, inputs}; }
  /// `store` and the target's memory must outlive the reads.
  [[nodiscard]] Reads reads(const TensorStore& store, HostView target) const;
};

/// A whole tensor of two dimensions, or of one, as `type`.
HostMatrix read_matrix(const TensorStore& store, const std::string& name, DType type);

}  // namespace gptq
