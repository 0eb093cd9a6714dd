#pragma once

#include "kernels/core/matrix.h"

namespace gptq::cpu {

/// Backend::factor_panel on the CPU.
void factor_panel(DeviceView tile, DeviceView below);

}  // namespace gptq::cpu
