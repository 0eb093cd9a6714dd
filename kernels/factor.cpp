#include "kernels/factor.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/error.h"

namespace gptq {
namespace {

constexpr float kSmallestRetryDamping = 1e-4F;
constexpr float kLargestDamping = 10;

/// H_jj += damping · (H_jj + median / 100). A share of the *mean* would be set by a few outlier channels and drown the
/// rest. The median's term keeps a channel that is always zero from having a zero pivot.
std::vector<float> damped(std::vector<float> rising, float damping) {
  const auto first_live = std::ranges::upper_bound(rising, 0.0F);
  const float median = first_live == rising.end() ? 1 : first_live[(rising.end() - first_live) / 2];
  for (float& entry : rising) entry += damping * (entry + 0.01F * median);
  return rising;
}

}  // namespace

Factor::Factor(Backend& backend, RowSharing& ranks, DeviceMatrix hessian, float damping, const std::string& subject)
    : matrix_(std::move(hessian)),
      tiles_(backend.allocate_operand(DType::f32, size(), panel_width(size()))),
      order_(backend.allocate(DType::i32, 1, size())),
      position_(backend.allocate(DType::i32, 1, size())),
      pivots_(backend.allocate(DType::f32, 1, size())),
      damping_(damping) {
  const std::vector<float> diagonal = order_columns(backend, subject);
  while (!try_factor(backend, ranks, damped(diagonal, damping_))) {
    if (damping_ >= kLargestDamping) {
      throw Error("{}: the Hessian is not positive definite even with a damping of {}", subject, damping_);
    }
    damping_ = std::max(damping_ * 10, kSmallestRetryDamping);
  }
}

std::vector<float> Factor::order_columns(Backend& backend, const std::string& subject) {
  std::vector<float> diagonal(size());
  backend.copy(matrix_.diagonal(), pivots_.reshaped(size(), 1));
  backend.download(pivots_, view_of(diagonal));
  if (!std::ranges::all_of(diagonal, [](float entry) { return std::isfinite(entry); })) {
    throw Error("{}: an activation that reaches it is infinite or NaN", subject);
  }

  std::vector<std::int32_t> order(size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::int32_t input) { return diagonal[input]; });
  std::vector<std::int32_t> position(size());
  for (std::int32_t i = 0; i < size(); ++i) position[order[i]] = i;
  backend.upload(view_of(order), order_);
  backend.upload(view_of(position), position_);

  std::ranges::sort(diagonal);
  return diagonal;
}

// Left-looking, one panel P of columns at a time:
//     P = H[:, panel] − L[:, done] · L[panel, done]ᵀ,    tile = chol(P's top square),    below = P's rest · tile⁻ᵀ
// Every rank computes the small tile, and its share of the rows below.
bool Factor::try_factor(Backend& backend, RowSharing& ranks, const std::vector<float>& diagonal) {
  const DeviceMatrix damped_diagonal = backend.copy_of(view_of(diagonal));
  const Reordering hessian{matrix_, order_, damped_diagonal};
  const DeviceMatrix workspace = backend.allocate(DType::f32, size() + ranks.size(), panel_width(size()));

  for (const Range panel : panels()) {
    const auto fill = [&](Range rows, DeviceView target) {
      backend.gather_block(hessian, rows.begin, panel.begin, target);
      backend.multiply({.a = matrix_.block(rows, {0, panel.begin}),
                        .b = matrix_.block(panel, {0, panel.begin}),
                        .c = target,
                        .transpose_b = true,
                        .update = Update::subtract,
                        .exact = true});  // TF32 breaks down on rank-deficient Hessians
    };
    const Index remaining = size() - panel.end;
    const Index each = ceil_div(remaining, ranks.size());
    const Range share{std::min(remaining, each * ranks.rank()), std::min(remaining, each * (ranks.rank() + 1))};
    const DeviceView rest = workspace.reshaped(each * ranks.size(), panel.size());

    fill(panel, tile(panel));
    fill({panel.end + share.begin, panel.end + share.end}, rest.row_block(share));
    backend.factor_panel(tile(panel), rest.row_block(share));
    ranks.all_gather(rest);
    backend.copy(rest.top(remaining), below(panel));
    backend.copy(tile(panel).diagonal(), pivots_.col_block(panel).reshaped(panel.size(), 1));
  }

  // Ranks on different hardware may round differently, but must all retry or all go on.
  const DeviceMatrix all_pivots = backend.allocate(DType::f32, ranks.size(), size());
  backend.copy(pivots_, all_pivots.row_block({ranks.rank(), ranks.rank() + 1}));
  ranks.all_gather(all_pivots);
  std::vector<float> pivots(all_pivots.size());
  backend.download(all_pivots.reshaped(1, all_pivots.size()), view_of(pivots));
  return std::ranges::all_of(pivots, [](float pivot) { return std::isfinite(pivot) && pivot > 0; });
}

}  // namespace gptq
