#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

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

/// The `part`th of `parts` consecutive shares of [0, total), cut at multiples of `unit`. A share may be empty.
constexpr Range share_of(Index total, Index part, Index parts, Index unit = 1) {
  const Index units = ceil_div(total, unit);
  return {std::min(total, ceil_div(units * part, parts) * unit),
          std::min(total, ceil_div(units * (part + 1), parts) * unit)};
}

/// `whole` in consecutive pieces of `size`; the last may be shorter.
inline std::vector<Range> pieces_of(Range whole, Index size) {
  std::vector<Range> pieces;
  for (Index begin = whole.begin; begin < whole.end; begin += size) {
    pieces.push_back({begin, std::min(begin + size, whole.end)});
  }
  return pieces;
}

inline std::vector<Range> reversed(std::vector<Range> ranges) {
  std::reverse(ranges.begin(), ranges.end());
  return ranges;
}

}  // namespace gptq
