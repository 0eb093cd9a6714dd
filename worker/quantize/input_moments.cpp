#include "worker/quantize/input_moments.h"

#include <cmath>

namespace gptq {
namespace {

/// Multiplies the row of each sample's first token by `factor(the sample's length)`.
template <class Factor>
void scale_first_tokens(Backend& backend, const Chunk& chunk, DeviceView x, Factor factor) {
  visit_first_tokens(chunk, x, [&](DeviceView firsts, float length) {
    backend.blend({.a = firsts, .b = firsts, .factor = factor(length) - 1, .target = firsts});
  });
}

}  // namespace

DeviceMatrix sum_hessian(HiddenStates& states, const Stage& stage, const StageWeights& weights,
                         float first_token_weight) {
  Backend& backend = states.backend();
  const Forward& forward = states.forward();
  DeviceMatrix sum = backend.allocate_operand(DType::f32, stage.inputs, stage.inputs);
  backend.zero(sum);
  states.visit_inputs(stage, weights.vectors, [&](const Chunk& chunk, DeviceView exact) {
    DeviceMatrix room;
    const DeviceView x = forward.rounded(stage, weights, exact, room);
    // Such a stage reads a norm, so its x is a copy.
    if (stage.feeds_keys())
      scale_first_tokens(backend, chunk, x, [&](float length) { return std::sqrt(1 + first_token_weight * length); });
    backend.accumulate_gram(x, sum, forward.precision());
    return true;
  });
  return sum;
}

DeviceMatrix sum_cross_covariance(HiddenStates& states, const Stage& stage, const StageWeights& weights,
                                  HiddenStates* original, float first_token_weight) {
  Backend& backend = states.backend();
  const Forward& forward = states.forward();
  const Architecture& model = states.model();
  const bool closes = stage.then == Then::add_to_residual;
  DeviceMatrix sum = backend.allocate_operand(DType::f32, stage.inputs, closes ? stage.outputs() : stage.inputs);
  backend.zero(sum);
  std::optional<ChunkPass> originals;
  if (original != nullptr) originals.emplace(original->pass(stage.source, stage.source_width, Access::read));
  // A branch whose result goes through a norm or a gate cannot correct the residual's drift.
  std::optional<std::array<ChunkPass, 2>> residuals;
  if (original != nullptr && closes && model.adds_plainly(stage))
    residuals.emplace(std::array{states.pass(kResidual, model.hidden, Access::read),
                                 original->pass(kResidual, model.hidden, Access::read)});

  states.visit_inputs(stage, weights.vectors, [&](const Chunk& chunk, DeviceView exact) {
    std::array<DeviceMatrix, 2> rooms;
    const DeviceView x = forward.rounded(stage, weights, exact, rooms[0]);
    DeviceMatrix lack = backend.allocate_operand(x.type, x.rows, x.cols);
    backend.blend({.a = originals ? forward.input(stage, weights, originals->next(), rooms[1]) : exact,
                   .b = x,
                   .factor = -1,
                   .target = lack});
    if (closes) {
      const DeviceMatrix drift = backend.allocate_operand(DType::f32, x.rows, model.hidden);
      if (residuals)
        backend.blend({.a = (*residuals)[1].next(), .b = (*residuals)[0].next(), .factor = -1, .target = drift});
      if (residuals) scale_by(backend, drift, 1 / model.branch_scale);
      backend.multiply({.a = lack,
                        .b = weights.matrix,
                        .c = drift,
                        .update = residuals ? Update::add : Update::assign,
                        .precision = forward.precision()});
      lack = backend.allocate_operand(x.type, drift.rows, drift.cols);
      backend.copy(drift, lack);
    }
    // The attention sink's residual can be a hundred times the other tokens', and its drift would drown theirs.
    if (closes && !stage.is_expert()) scale_first_tokens(backend, chunk, lack, [](float /*length*/) { return 0.0F; });
    if (stage.feeds_keys())
      scale_first_tokens(backend, chunk, lack, [&](float length) { return 1 + first_token_weight * length; });
    backend.multiply(
        {.a = x, .b = lack, .c = sum, .transpose_a = true, .update = Update::add, .precision = forward.precision()});
    return true;
  });
  return sum;
}

}  // namespace gptq
