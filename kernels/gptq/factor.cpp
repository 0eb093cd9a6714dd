#include "kernels/gptq/factor.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/core/error.h"
#include "kernels/gptq/mixing.h"

namespace gptq {
namespace {

constexpr float kSmallestRetryDamping = 1e-4F;
constexpr float kLargestDamping = 10;

/// H_jj += damping · (H_jj + median / 100). A share of the *mean* would be set by a few outlier channels and drown the
/// rest. The median's term keeps a channel that is always zero from having a zero pivot.
std::vector<float> damped(std::vector<float> diagonal, const Conditioning& conditioning) {
  std::vector<float> rising = diagonal;
  std::ranges::sort(rising);
  const auto first_live = std::ranges::upper_bound(rising, 0.0F);
  const bool all_dead = first_live == rising.end();
  const float median = all_dead ? 1 : first_live[(rising.end() - first_live) / 2];
  const auto mean =
      all_dead
          ? 1
          : static_cast<float>(std::reduce(rising.begin(), rising.end(), 0.0) / static_cast<double>(rising.size()));
  for (float& entry : diagonal)
    entry += conditioning.damping * (conditioning.damps_by_mean ? mean : entry + 0.01F * median);
  return diagonal;
}

}  // namespace

Factor::Factor(Backend& backend, RowSharing& ranks, DeviceMatrix hessian, Conditioning conditioning,
               const std::string& subject)
    : conditioning_(conditioning),
      matrix_(std::move(hessian)),
      tiles_(backend.allocate_operand(DType::f32, size(), panel_width(size()))),
      inverse_tiles_(
          backend.allocate_operand(DType::f32, conditioning.inverts_tiles ? size() : 0, panel_width(size()))),
      order_on_device_(backend.allocate(DType::i32, 1, size())),
      damped_diagonal_(backend.allocate(DType::f32, 1, size())) {
  const std::vector<float> diagonal = order_columns(backend, subject);
  while (true) {
    const std::vector<float> entries = damped(diagonal, conditioning_);
    backend.upload(view_of(entries), damped_diagonal_);
    if (try_factor(backend, ranks)) return;
    if (damping() >= kLargestDamping) {
      throw Error("{}: the Hessian is not positive definite even with a damping of {}", subject, damping());
    }
    conditioning_.damping = std::max(damping() * 10, kSmallestRetryDamping);
  }
}

std::vector<float> Factor::order_columns(Backend& backend, const std::string& subject) {
  backend.copy(matrix_.diagonal(), damped_diagonal_.reshaped(size(), 1));
  const std::vector<float> diagonal = backend.values_of(damped_diagonal_);
  if (!std::ranges::all_of(diagonal, [](float entry) { return std::isfinite(entry); })) {
    throw Error("{}: an activation that reaches it is infinite or NaN", subject);
  }

  order_.resize(size());
  std::iota(order_.rbegin(), order_.rend(), 0);
  if (conditioning_.act_order) {
    std::vector<double> sums(ceil_div(size(), conditioning_.kept_together));
    for (Index input = 0; input < size(); ++input) sums[input / conditioning_.kept_together] += diagonal[input];
    std::ranges::stable_sort(order_, {}, [&](std::int32_t input) {
      const Index run = input / conditioning_.kept_together;
      return std::tuple{sums[run], -run, diagonal[input]};
    });
  }
  backend.upload(view_of(order_), order_on_device_);

  std::vector<float> ordered;
  ordered.reserve(order_.size());
  for (const std::int32_t input : order_) ordered.push_back(diagonal[input]);
  return ordered;
}

// Left-looking, one panel P of columns at a time:
//     P = H[:, panel] − L[:, done] · L[panel, done]ᵀ,    tile = chol(P's top square),    below = P's rest · tile⁻ᵀ
// Every rank computes the small tile, and its share of the rows below.
bool Factor::try_factor(Backend& backend, RowSharing& ranks) {
  const DeviceMatrix all_pivots = backend.allocate(DType::f32, ranks.size(), size());
  const DeviceView own_pivots = all_pivots.row_block({ranks.rank(), ranks.rank() + 1});
  const DeviceMatrix workspace = backend.allocate(DType::f32, size() + ranks.size(), panel_width(size()));

  for (const Range panel : panels()) {
    const auto fill = [&](Range rows, DeviceView target) {
      backend.gather_block(damped_hessian(), rows.begin, panel.begin, target);
      backend.multiply({.a = matrix_.block(rows, {0, panel.begin}),
                        .b = left(panel),
                        .c = target,
                        .transpose_b = true,
                        .update = Update::subtract,
                        .precision = Precision::exact});  // TF32 breaks down on rank-deficient Hessians
    };
    const Index remaining = size() - panel.end;
    const Index each = ceil_div(remaining, ranks.size());
    const Range share{std::min(remaining, each * ranks.rank()), std::min(remaining, each * (ranks.rank() + 1))};
    const DeviceView rest = workspace.reshaped(each * ranks.size(), panel.size());

    fill(panel, tile(panel));
    if (conditioning_.inverts_tiles) invert_tile(backend, panel);
    fill({panel.end + share.begin, panel.end + share.end}, rest.row_block(share));
    backend.factor_panel(tile(panel), rest.row_block(share));
    ranks.all_gather(rest);
    backend.copy(rest.top(remaining), below(panel));
    backend.copy(tile(panel).diagonal(), own_pivots.col_block(panel).reshaped(panel.size(), 1));
  }

  // Ranks on different hardware may round differently, but must all retry or all go on.
  ranks.all_gather(all_pivots);
  pivots_ = backend.values_of(all_pivots);
  const bool factored = std::ranges::all_of(pivots_, [](float pivot) { return std::isfinite(pivot) && pivot > 0; });
  pivots_.resize(size());
  return factored;
}

// The tile is not factored yet. Factoring a copy, with the identity below it, leaves L⁻ᵀ there.
void Factor::invert_tile(Backend& backend, Range panel) const {
  const DeviceMatrix square = backend.allocate(DType::f32, panel.size(), panel.size());
  backend.copy(tile(panel), square);
  make_identity(backend, inverse_tile(panel));
  backend.factor_panel(square, inverse_tile(panel));
}

std::vector<float> Factor::column_squares(Backend& backend, Index side) const {
  const DeviceMatrix sums = backend.allocate(DType::f32, 1, size());
  backend.zero(sums);
  for (const Range panel : panels()) {
    for (const Range part : pieces_of({0, panel.size()}, side))
      backend.add_column_squares(tile(panel).block(part, part), sums.col_block(panel).col_block(part));
    if (side == size()) backend.add_column_squares(below(panel), sums.col_block(panel));
  }
  return backend.values_of(sums);
}

}  // namespace gptq
