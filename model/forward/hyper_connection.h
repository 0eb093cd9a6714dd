#pragma once

// How a branch reads and joins a residual of several streams. `residual` has whole rows, in f32.

#include "model/description/stage_tensors.h"

namespace gptq {

/// x becomes the mean of the normed streams, each under a gate that they decide together.
void read_streams(Backend& backend, const Architecture& model, const Stage& stage, DeviceView vectors,
                  DeviceView residual, DeviceView x);

/// Adds the branch's f32 `result` to each stream, with a share from 0 to 2 for each token.
void add_to_streams(Backend& backend, const Architecture& model, const Stage& stage, DeviceView vectors,
                    DeviceView result, DeviceView residual);

}  // namespace gptq
