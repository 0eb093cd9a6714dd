#include "worker/stage_solver.h"

#include "kernels/follow.h"
#include "kernels/mixing.h"
#include "model/equalization.h"

namespace gptq {
namespace {

// Most of the drift cannot be explained by one stage's inputs, and a full fit would copy that noise into the weights.
// What one stage leaves of the rest, the next takes up.
constexpr float kStrengthOnResidual = 0.35F;
constexpr float kStrengthOnInputs = 0.55F;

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

}  // namespace

Range own_outputs(const Stage& stage, const RowSharing& ranks) {
  return outputs_of_rank(stage.outputs(), ranks.rank(), ranks);
}

void StageSolver::calibrate(HiddenStates& states, const Stage& stage, const DeviceMatrix& vectors) {
  if (factor_ || stage.is_router()) return;
  DeviceMatrix hessian = states.hessian(stage, vectors, recipe_.sink_weight);
  meter_.charge(kHessian);
  sum_over_ranks(worker_, hessian, true);
  meter_.charge(kReduce);
  Conditioning conditioning = recipe_.conditioning;
  conditioning.inverts_tiles = recipe_.follows_in(stage) || recipe_.rounding.scales_wait;
  factor_.emplace(worker_.backend, worker_.ranks, std::move(hessian), conditioning,
                  model_.prefix(stage.layer) + stage.linears[0].name);
  meter_.charge(kFactor);
}

void StageSolver::follow(const DeviceStage& tensors, const DeviceMatrix& pull, bool all_outputs) {
  Backend& backend = worker_.backend;
  sum_over_ranks(worker_, pull, false);
  meter_.charge(kReduce);
  if (recipe_.equalizes()) equalize(tensors);  // while all ranks still have the same weights
  const Stage& stage = tensors.stage;
  const Range outputs = all_outputs ? Range{0, stage.outputs()} : own_outputs(stage, worker_.ranks);
  if (stage.then == Then::add_to_residual) {
    gptq::follow(backend, factor_.value(), pull.col_block(outputs), kStrengthOnResidual,
                 tensors.dense().row_block(outputs));
  } else {
    // Here the pull is on the inputs themselves, and gives a map from the ones at hand to the original's.
    const DeviceMatrix map = backend.allocate_operand(DType::f32, stage.inputs, stage.inputs);
    make_identity(backend, map);
    gptq::follow(backend, factor_.value(), pull, kStrengthOnInputs, map);
    mix_columns(backend, tensors.dense().row_block(outputs), map);
  }
  meter_.charge(kFollow);
}

void StageSolver::equalize(const DeviceStage& tensors) {
  if (!steps_.empty()) return;  // stages that share a norm must share its steps
  const DeviceMatrix squares = worker_.backend.allocate(DType::f32, 1, tensors.stage.inputs);
  worker_.backend.zero(squares);
  worker_.backend.add_column_squares(tensors.dense(), squares);
  worker_.ranks.broadcast(squares);  // ranks on different hardware may round differently
  const Factor& factor = factor_.value();
  std::vector<float> importance(factor.size());
  for (Index row = 0; row < factor.size(); ++row)
    importance[factor.order()[row]] = factor.pivots()[row] * factor.pivots()[row];
  steps_ = choose_steps(model_, tensors.stage, importance, worker_.backend.values_of(squares), recipe_.equalization);
}

DeviceStage StageSolver::solve(const DeviceStage& tensors, WeightForm form) {
  if (recipe_.equalizes() && factor_) {
    equalize(tensors);
    worker_.backend.upload(view_of(steps_), tensors.part(kSteps));
  }
  if (!form.grid) return tensors;

  DeviceStage result{tensors.stage, form, tensors.vectors,
                     worker_.backend.allocate(DType::u8, 1, matrix_bytes(tensors.stage, form))};
  const DevicePacked packed = result.packed();
  const Range own = own_outputs(tensors.stage, worker_.ranks);
  gptq::solve(worker_.backend, {tensors.dense().row_block(own), factor_ ? &*factor_ : nullptr, steps_}, *form.grid,
              recipe_.rounding, packed.outputs(own));
  for (const DeviceView part : {packed.words, packed.scales, packed.zeros}) gather_outputs(worker_, part);
  meter_.charge(kSolve);
  return result;
}

float StageSolver::finish(const Stage* next) {
  const float damping = factor_ ? factor_->damping() : 0;
  if (next == nullptr || !next->same_input_as_previous) {
    factor_.reset();
    steps_.clear();
  }
  return damping;
}

}  // namespace gptq
