#pragma once

#include <vector>

#include "kernels/matrix.h"
#include "model/config.h"

namespace gptq {

struct Rotary {
  std::vector<float> frequencies;  ///< One for each pair of a head's elements.
  float amplitude = 1;
};

/// RoPE as `rope_theta` with `rope_scaling`, or `rope_parameters`, describes it. Right for positions below `context`.
Rotary read_rotary(const Config& config, Index head_size, Index context);

/// f32 [positions, head_size]: each position's cosines, then its sines.
HostMatrix rotary_table(const Rotary& rotary, Index positions);

/// f32 [heads, positions]: ALiBi's bias for each key, rounded to bf16 as in Falcon's training.
HostMatrix alibi_table(Index heads, Index positions);

}  // namespace gptq
