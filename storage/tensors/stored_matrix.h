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
  /// In a tensor that has all of a layer's experts, and all the linears of their stage together:
  Index experts = 0;
  Index expert = 0;
  Index first_output = 0;
  Index all_outputs = outputs;

  /// That of the whole tensor.
  [[nodiscard]] Shape shape() const {
    Shape sides = is_transposed ? Shape{inputs, all_outputs} : Shape{all_outputs, inputs};
    if (experts > 0) sides.insert(sides.begin(), experts);
    return sides;
  }
  /// The place of its first element in the tensor.
  [[nodiscard]] Index start() const {
    return expert * all_outputs * inputs + first_output * (is_transposed ? 1 : inputs);
  }
  /// `store` and the target's memory must outlive the reads.
  [[nodiscard]] Reads reads(const TensorStore& store, HostView target) const;
};

/// A whole tensor of two dimensions, or of one, as `type`.
HostMatrix read_matrix(const TensorStore& store, const std::string& name, DType type);

}  // namespace gptq
