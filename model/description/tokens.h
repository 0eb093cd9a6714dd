#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

#include "kernels/core/integers.h"

namespace gptq {

using Token = std::int32_t;
using Tokens = std::vector<Token>;

/// Sequences that a model sees apart from each other. None is empty, and none is padded.
using Samples = std::vector<Tokens>;

inline Tokens first_tokens(Index count) {
  Tokens tokens(count);
  std::ranges::iota(tokens, 0);
  return tokens;
}

inline Index token_count(const Samples& samples) {
  Index count = 0;
  for (const Tokens& sample : samples) count += std::ssize(sample);
  return count;
}

inline Index longest_of(const Samples& samples) {
  return std::ssize(*std::ranges::max_element(samples, {}, &Tokens::size));
}

/// Samples to score.
struct Windows {
  Samples samples;
  std::vector<Index> skipped;  ///< The first positions of each, whose predictions do not count.
};

}  // namespace gptq
