#include "model/description/suggestion.h"

#include <algorithm>
#include <cctype>

namespace gptq {
namespace {

constexpr std::size_t kLongestName = 256;

/// Letters added, dropped, changed or swapped with a neighbour. Their case does not count.
std::size_t slips_between(std::string_view a, std::string_view b) {
  const auto same = [&](std::size_t i, std::size_t j) {
    return std::tolower(static_cast<unsigned char>(a[i - 1])) == std::tolower(static_cast<unsigned char>(b[j - 1]));
  };
  std::vector slips(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      slips[i][j] =
          i == 0 || j == 0
              ? i + j
              : std::min({slips[i - 1][j] + 1, slips[i][j - 1] + 1, slips[i - 1][j - 1] + (same(i, j) ? 0 : 1)});
      if (i > 1 && j > 1 && same(i, j - 1) && same(i - 1, j))
        slips[i][j] = std::min(slips[i][j], slips[i - 2][j - 2] + 1);
    }
  }
  return slips[a.size()][b.size()];
}

}  // namespace

std::string suggestion(std::string_view typed, const std::vector<std::string>& names) {
  if (typed.size() > kLongestName) return {};
  std::size_t fewest = std::min<std::size_t>(typed.size() / 3, 3) + 1;
  std::string nearest;
  for (const std::string& name : names) {
    const std::size_t slips = typed.size() > 4 && name.starts_with(typed) ? 1 : slips_between(typed, name);
    if (slips >= fewest || name == typed) continue;
    fewest = slips;
    nearest = name;
  }
  return nearest.empty() ? "" : " Did you mean " + nearest + '?';
}

}  // namespace gptq
