#pragma once

// Linear maps applied to float matrices in place, a slab at a time. The map is f32 and square.

#include "kernels/core/backend.h"

namespace gptq {

/// matrix = matrix · diag(scales) · map. scales: f32 [1, columns], or none.
void mix_columns(Backend& backend, DeviceView matrix, DeviceView map, DeviceView scales = {});

/// matrix = mapᵀ · matrix
void mix_rows(Backend& backend, DeviceView matrix, DeviceView map);

void make_identity(Backend& backend, DeviceView square);

}  // namespace gptq
