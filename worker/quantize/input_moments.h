#pragma once

// Sums over this rank's tokens of what a stage's linears see, X. `first_token_weight` is Recipe::sink_weight.

#include "worker/activations/hidden_states.h"

namespace gptq {

/// XᵀX, on and above the diagonal. `weights` need no matrix.
DeviceMatrix sum_hessian(HiddenStates& states, const Stage& stage, const StageWeights& weights,
                         float first_token_weight);

/// Xᵀ(X₀ − X), where X₀ is the stage's input in the `original` model, or without one its input before rounding.
/// For a stage that adds to the residual stream it is XᵀD instead, where D is how far that stream would then fall
/// short of the original's. An expert has no original, as the two models may route a token differently.
DeviceMatrix sum_cross_covariance(HiddenStates& states, const Stage& stage, const StageWeights& weights,
                                  HiddenStates* original, float first_token_weight);

}  // namespace gptq
