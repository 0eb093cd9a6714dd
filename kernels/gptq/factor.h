#pragma once

#include <string>
#include <vector>

#include "kernels/core/backend.h"
#include "kernels/core/row_sharing.h"

namespace gptq {

/// What is done to a Hessian before it is factored.
struct Conditioning {
  float damping = 0.1F;        ///< The share of a column's diagonal entry that is added to it.
  bool damps_by_mean = false;  ///< Takes that share of the mean diagonal entry instead, as the GPTQ paper does.
  bool act_order = true;       ///< Rounds the inputs with the largest diagonal first, and not in their own order.
  Index kept_together = 1;     ///< Runs of this many neighbouring inputs stay together, and are ordered by their sum.
  bool inverts_tiles = false;  ///< Whether to compute what Factor::inverse_tile returns.
};

/// Columns in one panel of the factorization, and of the solve that follows it.
constexpr Index panel_width(Index n) {
  return n <= 2048 ? 128 : n <= 8192 ? 256 : 512;
}

/// The Cholesky factor L of a damped Hessian whose columns are reordered. The sweep runs from the
/// last column to the first, and needs no inverse.
///
/// L's panels overwrite the Hessian's lower triangle and its diagonal tiles are kept apart, so the upper triangle
/// stays intact: a factorization that fails is tried again with ten times the damping.
class Factor {
 public:
  /// `hessian` is f32 [n, n], filled on and above the diagonal and equal on all ranks. `subject` names it in errors.
  Factor(Backend& backend, RowSharing& ranks, DeviceMatrix hessian, Conditioning conditioning,
         const std::string& subject);

  [[nodiscard]] Index size() const { return matrix_.rows; }
  [[nodiscard]] float damping() const { return conditioning_.damping; }
  [[nodiscard]] std::vector<Range> panels() const { return pieces_of({0, size()}, panel_width(size())); }

  /// The square of L on one of `panels()`.
  [[nodiscard]] DeviceView tile(Range panel) const { return tiles_.block(panel, {0, panel.size()}); }
  /// That square's inverse, transposed.
  [[nodiscard]] DeviceView inverse_tile(Range panel) const { return inverse_tiles_.block(panel, {0, panel.size()}); }
  /// All of L under the square, and all to its left.
  [[nodiscard]] DeviceView below(Range panel) const { return matrix_.block({panel.end, size()}, panel); }
  [[nodiscard]] DeviceView left(Range panel) const { return matrix_.block(panel, {0, panel.begin}); }
  /// The damped and reordered Hessian, which equals L·Lᵀ.
  [[nodiscard]] Reordering damped_hessian() const { return {matrix_, order_on_device_, damped_diagonal_}; }

  /// The original input at each position.
  [[nodiscard]] const std::vector<std::int32_t>& order() const { return order_; }
  /// L's diagonal.
  [[nodiscard]] const std::vector<float>& pivots() const { return pivots_; }
  /// The squared length of each column of L, within its square of `side` on the diagonal. That is all of L, or divides
  /// a panel.
  [[nodiscard]] std::vector<float> column_squares(Backend& backend, Index side) const;

 private:
  /// Orders the columns, and returns the Hessian's diagonal in that order.
  std::vector<float> order_columns(Backend& backend, const std::string& subject);
  bool try_factor(Backend& backend, RowSharing& ranks);
  void invert_tile(Backend& backend, Range panel) const;

  Conditioning conditioning_;
  DeviceMatrix matrix_;
  DeviceMatrix tiles_;
  DeviceMatrix inverse_tiles_;
  DeviceMatrix order_on_device_;
  DeviceMatrix damped_diagonal_;
  std::vector<std::int32_t> order_;
  std::vector<float> pivots_;
};

}  // namespace gptq
