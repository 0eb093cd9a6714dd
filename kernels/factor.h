#pragma once

#include <string>
#include <vector>

#include "kernels/backend.h"
#include "kernels/row_sharing.h"

namespace gptq {

/// The share of its own diagonal entry that is added to each column of a Hessian.
inline constexpr float kDefaultDamping = 0.1F;

/// Columns in one panel of the factorization, and of the solve that follows it.
constexpr Index panel_width(Index n) {
  return n <= 2048 ? 128 : n <= 8192 ? 256 : 512;
}

/// The Cholesky factor L of a damped Hessian whose columns are ordered by rising diagonal. The sweep runs from the
/// last column to the first, so it visits the heaviest inputs first and needs no inverse.
///
/// L's panels overwrite the Hessian's lower triangle and its diagonal tiles are kept apart, so the upper triangle
/// stays intact: a factorization that fails is tried again with ten times the damping.
class Factor {
 public:
  /// `hessian` is f32 [n, n], filled on and above the diagonal and equal on all ranks. `subject` names it in errors.
  Factor(Backend& backend, RowSharing& ranks, DeviceMatrix hessian, float damping, const std::string& subject);

  [[nodiscard]] Index size() const { return matrix_.rows; }
  [[nodiscard]] float damping() const { return damping_; }
  [[nodiscard]] std::vector<Range> panels() const { return pieces_of({0, size()}, panel_width(size())); }

  /// The square of L on one of `panels()`. Above its diagonal it is unspecified.
  [[nodiscard]] DeviceView tile(Range panel) const { return tiles_.block(panel, {0, panel.size()}); }
  /// All of L under that square.
  [[nodiscard]] DeviceView below(Range panel) const { return matrix_.block({panel.end, size()}, panel); }

  /// i32 [1, n]: the original input at each position.
  [[nodiscard]] DeviceView order() const { return order_; }
  /// i32 [1, n]: the position of each original input.
  [[nodiscard]] DeviceView position() const { return position_; }
  /// f32 [1, n]: L's diagonal.
  [[nodiscard]] DeviceView pivots() const { return pivots_; }

 private:
  /// Orders the columns, and returns the Hessian's diagonal in that order.
  std::vector<float> order_columns(Backend& backend, const std::string& subject);
  bool try_factor(Backend& backend, RowSharing& ranks, const std::vector<float>& diagonal);

  DeviceMatrix matrix_;
  DeviceMatrix tiles_;
  DeviceMatrix order_;
  DeviceMatrix position_;
  DeviceMatrix pivots_;
  float damping_;
};

}  // namespace gptq
