#pragma once

// The arithmetic of a whole job, for predicting its time, from rehearsals of a few layers.

#include <valarray>

#include "coordinator/recipe/choices.h"

namespace gptq {

struct Resources;

/// This rank's floating-point operations in the layer loop, by Phase.
std::valarray<double> count_flops(const Resources& resources, const QuantizeJob& job);
double count_sensitivity_flops(const Resources& resources, const QuantizeJob& job, SensitivityTo what);

}  // namespace gptq
