#include "coordinator/cli/units.h"

#include <fmt/format.h>

#include <cmath>
#include <regex>

#include "storage/io/file.h"

namespace gptq {

std::optional<Index> parse_size(const std::string& text) {
  const std::string lower = lower_case(text);
  std::smatch parts;
  if (!std::regex_match(lower, parts, std::regex(R"((\d{1,6}(?:\.\d{1,6})?) ?([kmgt])(ib|b)?)"))) return std::nullopt;
  const auto power = static_cast<double>(std::string_view("kmgt").find(parts[2].str()) + 1);
  return static_cast<Index>(std::stod(parts[1]) * std::pow(parts[3] == "b" ? 1000 : 1024, power));
}

std::string format_size(Index bytes) {
  if (bytes < kGiB) return fmt::format("{}MiB", ceil_div(bytes, kMiB));
  return fmt::format("{:.1f}GiB", std::ceil(static_cast<double>(bytes) * 10 / kGiB) / 10);
}

std::string format_duration(double seconds) {
  const Index whole = std::llround(seconds);
  if (whole < 60) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{} min {:02} s", whole / 60, whole % 60);
  return fmt::format("{} h {:02} min", whole / 3600, whole % 3600 / 60);
}

}  // namespace gptq
