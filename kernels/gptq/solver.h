#pragma once

#include "kernels/core/backend.h"
#include "kernels/gptq/factor.h"

namespace gptq {

/// How weights are brought onto a grid.
struct Rounding {
  ScaleAim aim = ScaleAim::least_error;
  /// Each group's scale is chosen when the sweep reaches it, from its weights as they then are. That needs the
  /// factor's inverse tiles, and groups that are runs of the sweep and divide its panels.
  bool scales_wait = false;
  int polishes = 0;  ///< Passes of coordinate descent after the sweep.
};

struct Problem {
  DeviceView weights;                     ///< float [outputs, inputs]
  const Factor* factor = nullptr;         ///< With none, each weight is rounded to nearest.
  std::span<const float> channel_scales;  ///< One for each input, or none.
  Sparsity sparsity;                      ///< Pruning with a factor needs its inverse tiles.
};

/// GPTQ: rounds the weights to the grid so that ‖(W − Q) · L‖ stays small. Fills `result`, but not its channel scales
/// and input levels. Outputs are independent of each other, so any subset of them may be solved.
void solve(Backend& backend, const Problem& problem, Grid grid, Rounding rounding, const DevicePacked& result);

}  // namespace gptq
