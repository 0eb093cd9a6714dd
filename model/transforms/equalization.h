#pragma once

// Equalization, as in SmoothQuant and AWQ, gives each input of a stage a *channel scale*, which makes the grid finer
// for an input that matters much and has small weights. While a model is quantized the scales stay beside the codes.
// Files have no place for them, so on the way out they are folded into whatever produces the input.

#include <span>

#include "model/description/stage_tensors.h"

namespace gptq {

struct Equalization {
  double power = 0;   ///< How strongly the scales follow the inputs' importance. Zero turns equalization off.
  float widest = 16;  ///< No channel scale is further from the median than this factor.
};

/// Whether the stage's channel scales can be folded exactly into what produces its input.
bool can_equalize(const Architecture& model, const Stage& stage);

/// Chooses the channel scales from each input's sum of squared weights and its importance: its squared pivot, or its
/// squared size where inputs are rounded too. They are all ones for a stage that cannot be equalized.
std::vector<float> choose_channel_scales(const Architecture& model, const Stage& stage,
                                         std::span<const float> importance, std::span<const float> weight_squares,
                                         Equalization how);

/// Rewrites a layer into an equivalent one whose channel scales are all ones. Returns whether any were not.
bool fold_channel_scales(const Architecture& model, std::span<const HostStage> layer);

}  // namespace gptq
