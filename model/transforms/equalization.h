#pragma once

// Equalization gives each input of a stage its own step: finer for one that matters much and has small weights.
// While a model is quantized the steps stay beside the codes. Files have no place for them, so on the way out they are
// folded into whatever produces the input.

#include <span>

#include "model/description/stage_tensors.h"

namespace gptq {

struct Equalization {
  double power = 0;   ///< Zero is none.
  float widest = 16;  ///< No step is further from the median than this factor.
};

/// Where folding is exact.
bool can_equalize(const Architecture& model, const Stage& stage);

/// From each input's sum of squared weights and its importance: its squared pivot, or its squared size where inputs are
/// rounded too. All ones where it cannot.
std::vector<float> choose_channel_scales(const Architecture& model, const Stage& stage,
                                         std::span<const float> importance, std::span<const float> weight_squares,
                                         Equalization how);

/// Leaves an equivalent layer whose steps are all ones. Returns whether any were not.
bool fold_channel_scales(const Architecture& model, std::span<const HostStage> layer);

}  // namespace gptq
