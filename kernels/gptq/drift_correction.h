#pragma once

#include "kernels/gptq/factor.h"

namespace gptq {

/// Ridge regression towards the original model: with D what the outputs lack and `pull` = XᵀD, f32 [inputs, outputs],
/// adds strength · pullᵀ (L·Lᵀ)⁻¹ to `weights`, float [outputs, inputs]. The factor must have its inverse tiles.
void correct_drift(Backend& backend, const Factor& factor, DeviceView cross_covariance, float strength,
                   DeviceView weights);

}  // namespace gptq
