#pragma once

// Ways to cut a range of indices into parts.

#include <algorithm>
#include <vector>

#include "kernels/core/index.h"

namespace gptq {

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
  std::ranges::reverse(ranges);
  return ranges;
}

}  // namespace gptq
