#pragma once

#include "kernels/backend.h"
#include "kernels/factor.h"

namespace gptq {

/// GPTQ: rounds `weights`, float [outputs, inputs], to the grid so that ‖(W − Q) · L‖ stays small.
/// Outputs are independent of each other, so any subset of them may be solved.
void solve(Backend& backend, const Factor& factor, Grid grid, DeviceView weights, const DevicePackedView& result);

}  // namespace gptq
