#pragma once

// Equalization gives each input of a stage its own step: finer for one that matters much and has small weights.
// While a model is quantized the steps stay beside the codes. Files have no place for them, so on the way out they are
// folded into whatever produces the input.

#include <span>

#include "model/stage_tensors.h"

namespace gptq {

/// From each input's squared pivot and sum of squared weights. All ones where folding would not be exact.
std::vector<float> choose_steps(const Architecture& model, const Stage& stage, std::span<const float> importance,
                                std::span<const float> weight_squares, double power);

/// Leaves an equivalent layer whose steps are all ones. Returns whether any were not.
bool fold_steps(const Architecture& model, std::span<const HostStage> layer);

}  // namespace gptq
