#include "worker/quantize/stage_solver.h"

#include <ranges>

#include "kernels/gptq/drift_correction.h"
#include "kernels/gptq/mixing.h"
#include "worker/quantize/input_moments.h"
#include "worker/quantize/input_sizes.h"

namespace gptq {
namespace {

// The shares of the fitted drift correction that are applied. One stage's inputs explain little of the drift, and a
// full fit would copy that noise into the weights. Later stages take up what one leaves.
constexpr float kStrengthOnResidual = 0.35F;
constexpr float kStrengthOnInputs = 0.55F;
constexpr float kStrengthOfRefit = 0.5F;

/// Sums a matrix over the ranks. With `upper`, only the strips that reach above its diagonal are sent.
void sum_over_ranks(Worker worker, DeviceView matrix, bool upper) {
  if (worker.ranks.size() == 1) return;
  const DeviceMatrix buffer = worker.backend.allocate(DType::f32, panel_width(matrix.rows), matrix.cols);
  for (const Range rows : pieces_of({0, matrix.rows}, buffer.rows)) {
    const DeviceView strip = matrix.block(rows, {upper ? rows.begin : 0, matrix.cols});
    const DeviceView packed = buffer.reshaped(strip.rows, strip.cols);
    worker.backend.copy(strip, packed);
    worker.ranks.sum(packed);
    worker.backend.copy(packed, strip);
  }
}

Range outputs_of_rank(Index outputs, int rank, const RowSharing& ranks) {
  return share_of(outputs, rank, ranks.size(), kOutputPadding);
}

/// Every rank has filled its own share of the columns, and gets all the others.
void gather_outputs(Worker worker, DeviceView matrix) {
  const int size = worker.ranks.size();
  if (size == 1 || matrix.empty()) return;
  const Index widest = round_up(ceil_div(matrix.cols, size), kOutputPadding);
  const DeviceMatrix shares = worker.backend.allocate(matrix.type, size * matrix.rows, widest);
  const auto columns = [&](int rank) { return matrix.col_block(outputs_of_rank(matrix.cols, rank, worker.ranks)); };
  const auto share = [&](int rank) { return shares.block(share_of(shares.rows, rank, size), {0, columns(rank).cols}); };
  worker.backend.copy(columns(worker.ranks.rank()), share(worker.ranks.rank()));
  worker.ranks.all_gather(shares);
  for (int rank = 0; rank < size; ++rank) worker.backend.copy(share(rank), columns(rank));
}

std::vector<float> weight_squares(Worker worker, const DeviceStage& source) {
  const DeviceMatrix squares = worker.backend.allocate(DType::f32, 1, source.stage.inputs);
  worker.backend.zero(squares);
  worker.backend.add_column_squares(source.dense(), squares);
  worker.ranks.broadcast(squares);  // ranks on different hardware may round differently
  return worker.backend.values_of(squares);
}

}  // namespace

Range own_outputs(const Stage& stage, const RowSharing& ranks) {
  return outputs_of_rank(stage.outputs(), ranks.rank(), ranks);
}

void StageSolver::settle_inputs(HiddenStates& states, const DeviceStage& source, WeightLayout layout) {
  const InputGrid grid = layout.grid.value_or(Grid{}).inputs;
  if (grid != inputs_.grid) factor_.reset();
  // Stages that share a norm must share its channel scales, and those that share a factor must share their input levels
  // too.
  const bool needs_channel_scales =
      channel_scales_.empty() && recipe_.equalizes() && can_equalize(model_, source.stage);
  const bool needs_levels = !factor_ && grid.is_stored();
  inputs_.grid = grid;
  channel_scales_.resize(source.stage.inputs, 1);
  if (needs_channel_scales || needs_levels) {
    const InputSizes sizes(worker_, states, source, recipe_);
    const std::vector<float> squares = weight_squares(worker_, source);
    if (needs_channel_scales)
      channel_scales_ =
          choose_channel_scales(model_, source.stage, sizes.squared_peaks(), squares, recipe_.equalization);
    if (needs_levels) {
      const std::vector levels{sizes.least_error_scale(grid, channel_scales_, squares),
                               grid.has_zero_points() ? 0 : static_cast<float>(Grid::of(grid).middle())};
      inputs_.levels = worker_.backend.copy_of(view_of(levels));
      worker_.ranks.broadcast(inputs_.levels);
    }
  }
  worker_.backend.upload(view_of(channel_scales_), source.part(kChannelScales));
  meter_.charge(kInputs);
}

void StageSolver::calibrate(HiddenStates& states, HiddenStates* original, IncomingStage& source, WeightLayout layout) {
  const Stage& stage = source.stage();
  if (recipe_.inputs.rounds() && stage.layer < model_.layers) settle_inputs(states, source.whole(), layout);
  if (!factor_ && !stage.is_router()) {
    hessian_ = sum_hessian(states, stage, {source.vectors(), inputs_}, recipe_.sink_weight);
    meter_.charge(kHessian);
    sum_over_ranks(worker_, hessian_, true);
    meter_.charge(kReduce);
  }
  if (needs_drift(stage)) sum_drift(states, original, source.whole());
}

void StageSolver::factor(const Stage& stage, WeightLayout layout) {
  if (hessian_.empty()) return;
  Conditioning conditioning = recipe_.conditioning;
  conditioning.inverts_tiles =
      recipe_.corrects_drift_in(stage) || recipe_.refits || recipe_.rounding.scales_wait || layout.sparsity.run > 0;
  factor_.emplace(worker_.backend, solvers_.ranks, std::exchange(hessian_, {}), conditioning,
                  model_.prefix(stage.layer) + stage.linears[0].name);
  meter_.charge(kFactor);
}

bool StageSolver::needs_drift(const Stage& stage) const {
  if (recipe_.corrects_drift_in(stage)) return true;
  if (!recipe_.refits || !inputs_.grid.rounds()) return false;
  // After an ungated GELU a fit was measured to add more error than it takes away.
  return stage.after != Then::activate || model_.mlp_of(stage).gated ||
         model_.mlp_of(stage).activation == Activation::relu;
}

void StageSolver::sum_drift(HiddenStates& states, HiddenStates* original, const DeviceStage& source) {
  const Stage& stage = source.stage;
  const bool corrects_drift = recipe_.corrects_drift_in(stage);
  const bool closes = stage.then == Then::add_to_residual;
  StageWeights weights =
      closes ? unpack(worker_.backend, source, states.forward().compute_type()) : StageWeights{source.vectors};
  weights.inputs = inputs_;
  cross_covariance_ =
      sum_cross_covariance(states, stage, weights, corrects_drift ? original : nullptr, recipe_.sink_weight);
  strength_ = !corrects_drift ? kStrengthOfRefit : closes ? kStrengthOnResidual : kStrengthOnInputs;
  meter_.charge(kDrift);
  sum_over_ranks(worker_, cross_covariance_, false);
  meter_.charge(kReduce);
}

void StageSolver::correct_drift(const DeviceStage& source, bool all_outputs) {
  if (cross_covariance_.empty()) return;
  Backend& backend = worker_.backend;
  const DeviceMatrix cross_covariance = std::exchange(cross_covariance_, {});
  const Stage& stage = source.stage;
  const Range outputs = all_outputs ? Range{0, stage.outputs()} : own_outputs(stage, solvers_.ranks);
  if (stage.then == Then::add_to_residual) {
    gptq::correct_drift(backend, factor_.value(), cross_covariance.col_block(outputs), strength_,
                        source.dense().row_block(outputs));
  } else {
    // Here the cross-covariance is with the inputs themselves, so the fit is a map from the inputs at hand to the
    // wanted ones.
    const DeviceMatrix map = backend.allocate_operand(DType::f32, stage.inputs, stage.inputs);
    make_identity(backend, map);
    gptq::correct_drift(backend, factor_.value(), cross_covariance, strength_, map);
    mix_columns(backend, source.dense().row_block(outputs), map);
  }
  meter_.charge(kDrift);
}

void StageSolver::equalize(const DeviceStage& source) {
  if (channel_scales_.empty()) {  // stages that share a norm must share its channel scales
    const Factor& factor = factor_.value();
    std::vector<float> importance(factor.size());
    for (const auto [input, pivot] : std::views::zip(factor.order(), factor.pivots()))
      importance[input] = pivot * pivot;
    channel_scales_ =
        choose_channel_scales(model_, source.stage, importance, weight_squares(solvers_, source), recipe_.equalization);
  }
  worker_.backend.upload(view_of(channel_scales_), source.part(kChannelScales));
}

DeviceStage StageSolver::solve(const DeviceStage& source, WeightLayout layout) {
  factor(source.stage, layout);
  // This comes first, while all ranks still have the same weights. The head has nothing before it to fold scales into.
  if (recipe_.equalizes() && factor_ && source.stage.layer < model_.layers) equalize(source);
  correct_drift(source, !layout.grid);
  if (!layout.grid) return source;

  DeviceStage result{source.stage, layout, source.vectors,
                     worker_.backend.allocate(DType::u8, 1, matrix_bytes(source.stage, layout))};
  const DevicePacked packed = result.packed();
  const Range own = own_outputs(source.stage, solvers_.ranks);
  gptq::solve(worker_.backend,
              {source.dense().row_block(own), factor_ ? &*factor_ : nullptr, channel_scales_, layout.sparsity},
              *layout.grid, recipe_.rounding, packed.outputs(own));
  for (const DeviceView part : {packed.words, packed.scales, packed.zeros}) gather_outputs(solvers_, part);
  if (layout.grid->inputs.is_stored()) worker_.backend.copy(inputs_.levels, packed.input_levels);
  meter_.charge(kSolve);
  return result;
}

float StageSolver::finish(const Stage* next) {
  const float damping = factor_ ? factor_->damping() : 0;
  if (next == nullptr || !next->same_input_as_previous) {
    factor_.reset();
    channel_scales_.clear();
    inputs_ = {};
  }
  return damping;
}

}  // namespace gptq
