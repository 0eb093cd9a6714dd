#pragma once

#include "kernels/core/backend.h"

namespace gptq {

/// Floating-point operations a second in large matrix products: the limit that phases are held against.
struct MachineRates {
  double compute = 0;  ///< In the type and at the precision of calibration.
  double f32 = 0;      ///< At full fp32 accuracy, as in the factorization.
};

/// Takes a second or so. The back end must hold no matrices.
MachineRates measure_rates(Backend& backend, DType compute);

/// Bytes a second, in reading a block far larger than any cache. The back end must hold no matrices.
double measure_bandwidth(Backend& backend);

}  // namespace gptq
