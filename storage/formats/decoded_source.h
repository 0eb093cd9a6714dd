#pragma once

// Models that are published in FP8 or in compressed-tensors. Their weights are decoded to floats as they are read.

#include "model/description/config.h"
#include "storage/tensors/tensor_store.h"

namespace gptq {

/// The `quantization_config`, which a wrapper may keep in its text config. Empty for a model in floats.
Config quantization_of(const Config& config);

/// Whether such a model can be the source of a job.
bool can_decode(const Config& quantization);
/// Whether it can only be run decoded, as its grids are none of ours.
bool must_decode(const Config& quantization);

/// Makes each quantized weight look like a float tensor of `type`, and hides its scales and those of its inputs.
void decode_weights(const Config& quantization, DType type, TensorStore& store);

}  // namespace gptq
