#include "kernels/gptq/mixing.h"

namespace gptq {
namespace {

constexpr Index kSlabsInOne = 8;  // these run beside a Hessian, and gain nothing from large slabs

/// TF32 is finer than either 16-bit type.
Precision precision_for(DeviceView matrix) {
  return matrix.type == DType::f32 ? Precision::exact : Precision::tf32;
}

}  // namespace

void mix_columns(Backend& backend, DeviceView matrix, DeviceView map, DeviceView scales) {
  for (const Range rows : backend.traits().slabs(matrix.rows, kSlabsInOne * matrix.cols)) {
    const DeviceMatrix before = backend.allocate_operand(DType::f32, rows.size(), matrix.cols);
    const DeviceMatrix after = backend.allocate_operand(DType::f32, rows.size(), matrix.cols);
    backend.blend({.a = matrix.row_block(rows), .column_scales = scales, .target = before});
    backend.multiply({.a = before, .b = map, .c = after, .precision = precision_for(matrix)});
    backend.copy(after, matrix.row_block(rows));
  }
}

void mix_rows(Backend& backend, DeviceView matrix, DeviceView map) {
  for (const Range cols : backend.traits().slabs(matrix.cols, kSlabsInOne * matrix.rows)) {
    const DeviceMatrix before = backend.allocate_operand(DType::f32, matrix.rows, cols.size());
    const DeviceMatrix after = backend.allocate_operand(DType::f32, matrix.rows, cols.size());
    backend.copy(matrix.col_block(cols), before);
    backend.multiply({.a = map, .b = before, .c = after, .transpose_a = true, .precision = precision_for(matrix)});
    backend.copy(after, matrix.col_block(cols));
  }
}

void make_identity(Backend& backend, DeviceView square) {
  const std::vector<float> ones(square.rows, 1);
  backend.zero(square);
  backend.copy(backend.copy_of(view_of(ones)).reshaped(square.rows, 1), square.diagonal());
}

}  // namespace gptq
