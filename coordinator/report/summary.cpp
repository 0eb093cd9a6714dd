#include "coordinator/report/summary.h"

#include <fmt/ranges.h>

#include <cmath>

#include "coordinator/cli/units.h"
#include "coordinator/report/statistics.h"

namespace gptq {

double number_in(const OrderedJson& value) {
  return value.is_number() ? value.get<double>() : NAN;
}

double mean_error(const OrderedJson& layer, const char* key) {
  double sum = 0;
  double count = 0;
  for (const OrderedJson& module : layer["modules"]) {
    if (module["bits"].is_null()) continue;
    sum += number_in(module[key]);
    ++count;
  }
  return sum / std::max(count, 1.0);
}

std::string describe_sizes(const OrderedJson& report) {
  return fmt::format("{} before, {} after ({:.0f}%)", format_size(report["source_bytes"]), format_size(report["bytes"]),
                     100 * report["bytes"].get<double>() / report["source_bytes"].get<double>());
}

std::vector<std::pair<std::string, std::string>> summary_of(const OrderedJson& report) {
  std::vector<std::string> options;
  for (const auto& [name, value] : report["options"].items()) {
    for (const OrderedJson& one : value.is_array() ? value : OrderedJson::array({value})) {
      const std::string text = one.is_string() ? one.get<std::string>() : one.dump();
      options.push_back(one == true ? name
                                    : fmt::format(fmt::runtime(value.is_array() ? "{} '{}'" : "{} {}"), name, text));
    }
  }
  const OrderedJson& calibration = report["calibration"];
  std::vector<std::pair<std::string, std::string>> rows{
      {"Weights", fmt::format("{}, as {}", report["grids"].get<std::string>(), report["format"].get<std::string>())},
      {"Options", fmt::format("{}", fmt::join(options, " "))},
      {"Size", describe_sizes(report)}};
  if (calibration["tokens"] > 0) {
    rows.emplace_back("Calibration",
                      fmt::format("{} samples, {} tokens, from {}", calibration["samples"].get<Index>(),
                                  calibration["tokens"].get<Index>(), calibration["source"].get<std::string>()));
  }
  if (!report["quality"].is_null()) rows.emplace_back("Quality", describe_quality(report));
  if (const std::string overflow = describe_overflow(report); !overflow.empty())
    rows.emplace_back("Float type", overflow);
  rows.append_range(describe_statistics(report["statistics"]));
  if (!report["refused_by"].empty())
    rows.emplace_back("Will not load in",
                      fmt::format("{}", fmt::join(report["refused_by"].get<std::vector<std::string>>(), "; ")));
  return rows;
}

std::string describe_quality(const OrderedJson& report) {
  const OrderedJson& quality = report["quality"];
  const std::string source = report["calibration"]["source"];
  const std::string tokens = fmt::format("on {} held-out tokens of {}", quality["tokens"].get<Index>(),
                                         source == "self" ? "text that the model wrote" : source);
  if (quality.contains("relative_error")) {
    return fmt::format(
        "the {} are off by {:.2f}% ± {:.2f}%, {}", report["output"] == "scores" ? "scores" : "final states",
        100 * number_in(quality["relative_error"]), 100 * number_in(quality["relative_error_error"]), tokens);
  }
  return fmt::format("KL {:.3g} ± {:.2g} from the original, perplexity {:.2f} against its {:.2f}, {}",
                     number_in(quality["kl"]), number_in(quality["kl_error"]), number_in(quality["perplexity"]),
                     number_in(quality["reference_perplexity"]), tokens);
}

std::string describe_overflow(const OrderedJson& report) {
  const OrderedJson& layer = report["exceeds_float16_in_layer"];
  if (layer.is_null()) return {};
  return fmt::format("activations pass the range of float16 in layer {}, so serve the model in bfloat16 or float32",
                     layer.get<Index>());
}

}  // namespace gptq
