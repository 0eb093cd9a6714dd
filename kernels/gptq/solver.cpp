#include "kernels/gptq/solver.h"

#include "kernels/gptq/sweep_order.h"

namespace gptq {
namespace {

/// Some of a problem's outputs, with a row for each input in the order of the sweep.
class Slab {
 public:
  Slab(Backend& backend, const Problem& problem, const SweepOrder& rows, Grid grid, DeviceView source)
      : backend_(backend),
        factor_(problem.factor),
        sparsity_(problem.sparsity),
        rows_(rows),
        grid_(grid),
        source_(source),
        weights_(backend.allocate_operand(DType::f32, source.cols, round_up(source.rows, kOutputPadding))),
        scales_(backend.allocate(DType::f32, grid.groups(source.cols), weights_.cols)),
        zeros_(backend.allocate(DType::f32, grid.has_zero_points() ? scales_.rows : 0, weights_.cols)),
        codes_(backend.allocate(DType::u8, source.cols, weights_.cols)),
        feedback_(
            backend.allocate_operand(DType::f32, factor_ != nullptr ? panel_width(source.cols) : 0, weights_.cols)),
        kept_(backend.allocate_operand(DType::f32, sparsity_.pruned > 0 ? source.cols : 0, weights_.cols)) {
    backend.transpose(source, rows.order, weights_);
  }

  void solve(Rounding rounding, const DevicePacked& result) {
    const bool scales_wait = rounding.scales_wait;
    if (!kept_.empty()) backend_.choose_pruned({weights_, rows_.pivots, sparsity_.run, sparsity_.pruned, kept_});
    if (!scales_wait)
      backend_.choose_scales({grid_, rounding.aim, weights_, rows_.members, rows_.costs, scales_, zeros_, kept_});
    if (factor_ == nullptr) {
      sweep({0, weights_.rows}, {}, {});
    } else {
      round_with_feedback(scales_wait, rounding.aim);
      for (int pass = 0; pass < rounding.polishes; ++pass) polish();
    }
    const Range outputs{0, source_.rows};
    backend_.pack(codes_.col_block(outputs), grid_.bits, result.words);
    backend_.copy(scales_.col_block(outputs), result.scales);
    if (grid_.has_zero_points()) backend_.copy(zeros_.col_block(outputs), result.zeros);
  }

 private:
  // With H = L·Lᵀ and Δ = W − Q, the loss is Σ_j (Δ_j·L_jj + Σ_{i>j} Δ_i·L_ij)². From the last input to the first,
  //     q_j = round(w_j + Σ_{i>j} Δ_i·L_ij / L_jj)
  // makes each term as small as it can be. This is GPTQ in its LDLQ form. The sum is a matrix product over the panels
  // already done, another over the blocks already done in this panel, and the sweep's own work inside a block.
  void round_with_feedback(bool scales_wait, ScaleAim aim) {
    for (const Range panel : reversed(factor_->panels())) {
      backend_.multiply({.a = factor_->below(panel),
                         .b = weights_.row_block({panel.end, weights_.rows}),
                         .c = feedback_.top(panel.size()),
                         .transpose_a = true});
      const Index part_size = scales_wait ? grid_.group_size : kept_.empty() ? panel.size() : kSweepBlock;
      for (const Range part : reversed(pieces_of({0, panel.size()}, part_size))) {
        pass_on(panel, factor_->tile(panel), {part.end, panel.size()}, part);
        if (scales_wait || !kept_.empty()) look_ahead(panel, part, scales_wait, aim);
        sweep_part(panel, factor_->tile(panel), part);
      }
    }
  }

  // Coordinate descent, q_j = round(w_j + Σ_{i≠j} Δ_i·H_ij / H_jj), is the same sweep with H in place of L, once the
  // feedback also holds what the inputs that are still to come got last time.
  void polish() {
    const Index n = weights_.rows;
    const DeviceMatrix strip = backend_.allocate_operand(DType::f32, panel_width(n), n);
    const Reordering hessian = factor_->damped_hessian();
    Reordering still_to_come = hessian;
    still_to_come.only_below_diagonal = true;
    for (const Range panel : reversed(factor_->panels())) {
      const DeviceView couplings = strip.top(panel.size());
      backend_.gather_block(still_to_come, panel.begin, 0, couplings.col_block({0, panel.end}));
      backend_.gather_block(hessian, panel.begin, panel.end, couplings.col_block({panel.end, n}));
      backend_.multiply({.a = couplings, .b = weights_, .c = feedback_.top(panel.size())});
      backend_.gather_block(hessian, panel.begin, panel.begin, couplings.col_block(panel));
      backend_.transpose(source_, rows_.order.col_block(panel), weights_.row_block(panel));
      sweep_part(panel, couplings.col_block(panel), {0, panel.size()});
    }
  }

  /// Adds what the panel's rows `done` pass on to the feedback of its rows `next`.
  void pass_on(Range panel, DeviceView tile, Range done, Range next) {
    backend_.multiply({.a = tile.block(done, next),
                       .b = weights_.row_block(panel).row_block(done),
                       .c = feedback_.row_block(next),
                       .transpose_a = true,
                       .update = Update::add});
  }

  void sweep_part(Range panel, DeviceView tile, Range part) {
    for (const Range block : reversed(pieces_of(part, kSweepBlock))) {
      pass_on(panel, tile, {block.end, part.end}, block);
      sweep({panel.begin + block.begin, panel.begin + block.end}, feedback_.row_block(block), tile.block(block, block));
    }
  }

  void sweep(Range block, DeviceView feedback, DeviceView tile) {
    backend_.sweep({grid_, weights_.row_block(block), feedback, tile, rows_.order.col_block(block),
                    rows_.groups.col_block(block), rows_.channel_scales.col_block(block), scales_, zeros_, codes_,
                    kept_rows(block)});
  }

  [[nodiscard]] DeviceView kept_rows(Range rows) const { return kept_.empty() ? DeviceView{} : kept_.row_block(rows); }

  // The weights that would cancel the feedback so far are w + L⁻ᵀ · feedback, with L the part's own square. They decide
  // its scales if those have waited, and as in SparseGPT which of its weights are pruned. How many was settled before.
  void look_ahead(Range panel, Range part, bool scales_wait, ScaleAim aim) {
    const Range rows{panel.begin + part.begin, panel.begin + part.end};
    const DeviceMatrix updated = backend_.allocate_operand(DType::f32, part.size(), weights_.cols);
    backend_.copy(weights_.row_block(rows), updated);
    backend_.multiply({.a = factor_->inverse_tile(panel).block(part, part),
                       .b = feedback_.row_block(part),
                       .c = updated,
                       .update = Update::add});
    if (!kept_.empty()) {
      backend_.choose_pruned({updated, rows_.pivots.col_block(rows), std::min(sparsity_.run, rows.size()),
                              Pruning::kAsBefore, kept_rows(rows)});
    }
    if (!scales_wait) return;
    const Index number = rows_.group_of_row[rows.begin];
    const Range group{number, number + 1};
    backend_.choose_scales({grid_, aim, updated, rows_.members.col_block({0, part.size()}), rows_.costs.col_block(rows),
                            scales_.row_block(group), grid_.has_zero_points() ? zeros_.row_block(group) : DeviceView{},
                            kept_rows(rows)});
  }

  Backend& backend_;
  const Factor* factor_;
  Sparsity sparsity_;
  const SweepOrder& rows_;
  Grid grid_;
  DeviceView source_;
  DeviceMatrix weights_;  // and once a row is rounded, its errors
  DeviceMatrix scales_;
  DeviceMatrix zeros_;
  DeviceMatrix codes_;
  DeviceMatrix feedback_;
  DeviceMatrix kept_;
};

}  // namespace

void solve(Backend& backend, const Problem& problem, Grid grid, Rounding rounding, const DevicePacked& result) {
  const DeviceView weights = problem.weights;
  const SweepOrder rows(backend, problem.factor, grid, weights.cols, problem.channel_scales, rounding.scales_wait);
  if (grid.is_float()) rounding.aim = ScaleAim::full_range;  // such levels are as fine at every scale
  if (grid.is_desc_act()) backend.copy(rows.groups_by_input, result.groups);
  // A factor is read once for each slab.
  const DeviceTraits device = backend.traits();
  for (const Range outputs : problem.factor != nullptr ? device.slabs(weights.rows, weights.cols)
                                                       : device.cached_slabs(weights.rows, weights.cols)) {
    Slab(backend, problem, rows, grid, weights.row_block(outputs)).solve(rounding, result.outputs(outputs));
  }
}

}  // namespace gptq
