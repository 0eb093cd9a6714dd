#pragma once

#include "kernels/core/matrix.h"

namespace gptq::cpu {

/// As in Backend.
void factor_panel(DeviceView tile, DeviceView below);

}  // namespace gptq::cpu
