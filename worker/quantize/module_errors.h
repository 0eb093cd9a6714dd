#pragma once

#include "worker/activations/hidden_states.h"

namespace gptq {

/// ‖X (W − Q)ᵀ‖ / ‖X Wᵀ‖ for one linear.
struct ModuleError {
  double rounded = 0;
  double plain = 0;  ///< The error that rounding each weight to nearest would give, on the same grid.
};

/// Collective: for each of the stage's linears. X is its input for the last tokens of one of the `held_out` samples.
/// With no such samples they were rounded to nearest, and the weights themselves are compared.
std::vector<ModuleError> measure_errors(Worker worker, const DeviceStage& source, const DeviceStage& result,
                                        HiddenStates* held_out);

}  // namespace gptq
