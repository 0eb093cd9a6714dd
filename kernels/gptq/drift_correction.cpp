#include "kernels/gptq/drift_correction.h"

namespace gptq {
namespace {

/// x = (L·Lᵀ)⁻¹ x, by substituting forwards and then backwards, a panel at a time.
void divide(Backend& backend, const Factor& factor, DeviceView x) {
  const DeviceMatrix buffer = backend.allocate_operand(DType::f32, panel_width(factor.size()), x.cols);
  const auto substitute = [&](Range panel, DeviceView known_part, Range known, bool backwards) {
    const DeviceView rest = buffer.top(panel.size());
    backend.copy(x.row_block(panel), rest);
    backend.multiply(
        {.a = known_part, .b = x.row_block(known), .c = rest, .transpose_a = backwards, .update = Update::subtract});
    backend.multiply({.a = factor.inverse_tile(panel), .b = rest, .c = x.row_block(panel), .transpose_a = !backwards});
  };
  for (const Range panel : factor.panels()) substitute(panel, factor.left(panel), {0, panel.begin}, false);
  for (const Range panel : reversed(factor.panels())) substitute(panel, factor.below(panel), {panel.end, x.rows}, true);
}

}  // namespace

void correct_drift(Backend& backend, const Factor& factor, DeviceView cross_covariance, float strength,
                   DeviceView weights) {
  std::vector<std::int32_t> row_of(factor.size());
  for (std::int32_t row = 0; row < factor.size(); ++row) row_of[factor.order()[row]] = row;
  const DeviceMatrix rows = backend.copy_of(view_of(row_of));

  for (const Range outputs : backend.traits().slabs(weights.rows, 2 * weights.cols)) {
    const DeviceMatrix in_sweep_order = backend.allocate_operand(DType::f32, factor.size(), outputs.size());
    backend.gather_rows(cross_covariance.col_block(outputs), factor.damped_hessian().order, in_sweep_order);
    divide(backend, factor, in_sweep_order);
    const DeviceMatrix change = backend.allocate_operand(DType::f32, factor.size(), outputs.size());
    backend.gather_rows(in_sweep_order, rows, change);
    const DeviceView upright = in_sweep_order.reshaped(outputs.size(), factor.size());
    backend.transpose(change, {}, upright);
    backend.blend(
        {.a = weights.row_block(outputs), .b = upright, .factor = strength, .target = weights.row_block(outputs)});
  }
}

}  // namespace gptq
