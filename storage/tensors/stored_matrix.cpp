#include "storage/tensors/stored_matrix.h"

#include "kernels/core/host_math.h"

namespace gptq {

Reads StoredMatrix::reads(const TensorStore& store, HostView target) const {
  constexpr Index kBytesPerRead = 64 * kMiB;
  if (is_transposed) {
    return {[&store, *this, target] {
      const HostMatrix all = host_matrix(target.type, inputs, all_outputs);
      store.read(tensor, start() - first_output, all);
      transpose(all.col_block({first_output, first_output + outputs}), target);
    }};
  }
  Reads pieces;
  for (const Range rows : pieces_of({0, outputs}, ceil_div(kBytesPerRead, target.row_bytes())))
    pieces.emplace_back(
        [&store, *this, target, rows] { store.read(tensor, start() + rows.begin * inputs, target.row_block(rows)); });
  return pieces;
}

HostMatrix read_matrix(const TensorStore& store, const std::string& name, DType type) {
  const Shape& shape = store.info(name).shape;
  HostMatrix matrix = host_matrix(type, shape.size() == 1 ? 1 : shape.front(), shape.back());
  store.read(name, 0, matrix);
  return matrix;
}

}  // namespace gptq
