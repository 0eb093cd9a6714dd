#include "coordinator/commands/figures.h"

#include <fmt/format.h>

namespace gptq {
namespace {

std::string cell_of(const OrderedJson& result, const std::string& key) {
  const OrderedJson& value = result[key];
  if (value.is_string()) return value;
  if (!value.is_number_float()) return value.dump();
  const std::string error = key + "_error";
  return fmt::format("{:.6g}{}", value.get<double>(),
                     result.contains(error) ? fmt::format(" ± {:.2g}", result[error].get<double>()) : "");
}

}  // namespace

std::string side_by_side(const std::vector<OrderedJson>& results) {
  std::string table;
  for (const auto& [key, value] : results.front().items()) {
    if (key.ends_with("_error") && results.front().contains(key.substr(0, key.rfind('_')))) continue;
    table += fmt::format("{:<22}", key);
    for (const OrderedJson& result : results)
      table += fmt::format("{:<{}}", cell_of(result, key), results.size() > 1 ? 25 : 1);
    table.replace(table.find_last_not_of(' ') + 1, std::string::npos, "\n");
  }
  return table;
}

}  // namespace gptq
