#pragma once

#include "kernels/gptq/factor.h"

namespace gptq {

/// Ridge regression towards the original model, after GPTAQ. With D what the outputs lack and `cross_covariance` C =
/// XᵀD, f32 [inputs, outputs], it adds strength · Cᵀ (L·Lᵀ)⁻¹ to `weights`, float [outputs, inputs]. The factor must
/// have its inverse tiles.
void correct_drift(Backend& backend, const Factor& factor, DeviceView cross_covariance, float strength,
                   DeviceView weights);

}  // namespace gptq
