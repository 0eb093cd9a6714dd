#pragma once

#include <vector>

#include "kernels/core/matrix.h"
#include "model/description/config.h"

namespace gptq {

struct Rotary {
  std::vector<float> frequencies;  ///< One for each pair of a head's elements that is turned.
  float amplitude = 1;
  Index longest = 0;  ///< The most positions for which it is right.
};

enum class Alibi : std::uint8_t {
  before_scaling,  ///< Added before the scores are scaled, and rounded to bf16, as in Falcon's training.
  after_scaling,
};

/// A learned bias for each head and each bucket of distances, in the first layer's tensors and for all layers.
struct RelativeBias {
  std::string table;
  Index buckets = 0;
  Index farthest = 0;
};

/// RoPE as `rope_theta` with `rope_scaling`, or `rope_parameters`, describes it.
Rotary read_rotary(const Config& config, Index whole_head, Index context);

/// The factor by which DeepSeek's kind of YaRN scales the attention scores.
float yarn_score_factor(const Config& config);

/// f32 [positions, 2 · pairs]: each position's cosines, then its sines.
HostMatrix rotary_table(const Rotary& rotary, Index positions);

/// f32 [heads, positions]: ALiBi's bias for each key, for adding before the scores are multiplied by `scale`.
HostMatrix alibi_table(Alibi kind, Index heads, Index positions, float scale);

/// The bucket of each distance from a query to a later key, from 1 − length to length − 1.
std::vector<std::int32_t> distance_buckets(const RelativeBias& bias, Index length);

}  // namespace gptq
