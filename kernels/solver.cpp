#include "kernels/solver.h"

#include <algorithm>

namespace gptq {
namespace {

std::vector<Range> reversed(std::vector<Range> ranges) {
  std::reverse(ranges.begin(), ranges.end());
  return ranges;
}

// With H = L·Lᵀ and Δ = W − Q, the loss is Σ_j (Δ_j·L_jj + Σ_{i>j} Δ_i·L_ij)². From the last input to the first,
//     q_j = round(w_j + Σ_{i>j} Δ_i·L_ij / L_jj)
// makes each term as small as it can be. This is GPTQ in its LDLQ form. The sum is a matrix product over the panels
// already done, another over the blocks already done in this panel, and the sweep's own work inside a block.
void round_with_feedback(Backend& backend, const Factor& factor, Grid grid, DeviceView weights, DeviceView scales,
                         DeviceView codes) {
  const DeviceMatrix feedback = backend.allocate_operand(DType::f32, panel_width(factor.size()), weights.cols);
  for (const Range panel : reversed(factor.panels())) {
    const DeviceView tile = factor.tile(panel);
    const DeviceView rows = weights.row_block(panel);
    backend.multiply({.a = factor.below(panel),
                      .b = weights.row_block({panel.end, factor.size()}),
                      .c = feedback.top(panel.size()),
                      .transpose_a = true});
    for (const Range block : reversed(pieces_of({0, panel.size()}, kSweepBlock))) {
      const Range done{block.end, panel.size()};
      backend.multiply({.a = tile.block(done, block),
                        .b = rows.row_block(done),
                        .c = feedback.row_block(block),
                        .transpose_a = true,
                        .update = Update::add});
      backend.sweep({.grid = grid,
                     .weights = rows.row_block(block),
                     .feedback = feedback.row_block(block),
                     .factor = tile.block(block, block),
                     .order = factor.order().col_block(panel).col_block(block),
                     .scales = scales,
                     .codes = codes});
    }
  }
}

void solve_slab(Backend& backend, const Factor& factor, Grid grid, DeviceView source, const DevicePackedView& result) {
  const Index padded = round_up(source.rows, kOutputPadding);
  const DeviceMatrix weights = backend.allocate_operand(DType::f32, factor.size(), padded);
  const DeviceMatrix scales = backend.allocate(DType::f32, grid.groups(factor.size()), padded);
  const DeviceMatrix codes = backend.allocate(DType::u8, factor.size(), padded);

  backend.transpose(source, factor.order(), weights);
  backend.choose_scales({grid, weights, factor.position(), factor.pivots(), scales});
  round_with_feedback(backend, factor, grid, weights, scales, codes);
  backend.pack(codes.col_block({0, source.rows}), grid.bits, result.words);
  backend.copy(scales.col_block({0, source.rows}), result.scales);
}

}  // namespace

void solve(Backend& backend, const Factor& factor, Grid grid, DeviceView weights, const DevicePackedView& result) {
  const Index slabs = ceil_div(weights.size(), backend.traits().slab_elements);
  for (Index slab = 0; slab < slabs; ++slab) {
    const Range outputs = share_of(weights.rows, slab, slabs, kOutputPadding);
    solve_slab(backend, factor, grid, weights.row_block(outputs), result.outputs(outputs));
  }
}

}  // namespace gptq
