#pragma once

#include "kernels/core/operations.h"

namespace gptq::cpu {

/// Whether this CPU has instructions that multiply bf16.
bool has_bf16_products();

// Backend's products on the CPU. Each is cut into tiles, and every tile is multiplied on one thread.
void multiply(const Product& product);
void accumulate_gram(DeviceView x, DeviceView h, Precision precision);

}  // namespace gptq::cpu
