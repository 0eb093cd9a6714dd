#pragma once

#include <cstdint>

namespace gptq {

/// Every size and index. Falcon-180B's Hessian has more entries than 32 bits can count.
using Index = std::int64_t;

inline constexpr Index kMiB = Index{1} << 20;
inline constexpr Index kGiB = Index{1} << 30;

constexpr Index ceil_div(Index value, Index divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr Index round_up(Index value, Index multiple) {
  return ceil_div(value, multiple) * multiple;
}

struct Range {
  Index begin = 0;
  Index end = 0;

  [[nodiscard]] constexpr Index size() const { return end - begin; }
};

}  // namespace gptq
