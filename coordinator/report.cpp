#include "coordinator/report.h"

#include <cmath>

#include "coordinator/descriptions.h"
#include "coordinator/loaders.h"
#include "coordinator/statistics.h"
#include "coordinator/units.h"
#include "storage/output/side_files.h"

namespace gptq {
namespace {

constexpr std::array kOutputNames{"logits", "scores", "states"};

OrderedJson make_report(const ModelWriter& writer, const ModelWeights& source, const JobRecord& job,
                        const Loading& loading, const std::vector<OrderedJson>& layers) {
  const Architecture& model = source.model();
  OrderedJson options = OrderedJson::object();
  for (const auto& [name, value] : job.settings.items()) {
    if (name.starts_with("--") && name != "--calibration") options[name] = value;
  }
  const bool equalized =
      job.about.value("equalized", options.contains("--equalize") || options.value("--recipe", "") == "best");

  OrderedJson report{
      {"version", GPTQ_VERSION},
      {"model", job.about["name"]},
      {"from_hub", job.about["from_hub"]},
      {"model_type", job.about["model_type"]},
      {"format", writer.format().name()},
      {"options", options},
      {"grids", describe_grids(model, job.form)},
      {"mean_bits", job.form.mean_bits(model)},
      {"rewrite", describe_rewrite(job.form, equalized)},
      {"loaders", loading.outcomes()},
      {"refused_by", loading.refusals()},
      {"calibration",
       {{"source", job.about["calibration"]}, {"samples", job.samples.size()}, {"tokens", token_count(job.samples)}}},
      {"source_bytes", bytes_in(source.store().table())},
      {"bytes", writer.bytes()},
      {"output", kOutputNames[std::to_underlying(model.output)]},
      {"quality", nullptr},
      {"exceeds_float16_in_layer", nullptr}};
  // Figures on tokens that calibration saw serve only to tell a broken result.
  if (const OrderedJson quality = layers.back().value("quality", OrderedJson());
      quality.contains("held_out") && quality["held_out"] == true)
    report["quality"] = quality;
  const auto overflow =
      std::ranges::find_if(layers, [](const OrderedJson& layer) { return layer.contains("exceeds_float16"); });
  if (overflow != layers.end()) report["exceeds_float16_in_layer"] = overflow - layers.begin();
  report["statistics"] = count_statistics(writer, model, job.form);
  OrderedJson phases;
  for (const OrderedJson& layer : layers) {
    for (const auto& [phase, seconds] : layer["phases"].items())
      phases[phase] = (phases.contains(phase) ? phases[phase].get<double>() : 0) + seconds.get<double>();
  }
  report["phases"] = phases;
  for (Index layer = 0; layer < model.layers; ++layer)
    report["layers"].push_back(
        {{"layer", layer}, {"seconds", layers[layer]["seconds"]}, {"modules", layers[layer]["modules"]}});
  return report;
}

OrderedJson facts_for_manifest(const OrderedJson& report, ModelFiles& files, const JobRecord& job,
                               const std::vector<OrderedJson>& layers) {
  OrderedJson facts{{"settings", job.settings},     {"vocabulary", job.about.value("vocabulary", OrderedJson())},
                    {"revision", files.revision()}, {"side_files", digest_of_side_files(files)},
                    {"format", report["format"]},   {"loader", job.about.value("loader", "")},
                    {"result", outcome_of(report)}};
  for (const OrderedJson& layer : layers) facts["layers"].push_back(layer.value("source", OrderedJson()));
  return facts;
}

}  // namespace

OrderedJson outcome_of(const OrderedJson& report) {
  return {{"format", report["format"]},
          {"bytes", report["bytes"]},
          {"source_bytes", report["source_bytes"]},
          {"quality", report["quality"]},
          {"exceeds_float16_in_layer", report["exceeds_float16_in_layer"]},
          {"samples", report["calibration"]["samples"]},
          {"tokens", report["calibration"]["tokens"]}};
}

OrderedJson publish_model(ModelWriter& writer, const ModelWeights& source, const Config& config, const JobRecord& job,
                          const std::vector<OrderedJson>& layers, const fs::path& output) {
  const Loading loading(writer.format().name(), source.model(), job.form);
  OrderedJson report = make_report(writer, source, job, loading, layers);
  const std::string instructions = loading.instructions(source.model(), !describe_overflow(report).empty());
  ModelFiles& files = source.store().files();
  const std::string source_card = files.has("README.md") ? read_file(files.path("README.md")) : "";
  writer.finish(config,
                {{"README.md", model_card(report, source_card, instructions)},
                 {"report.html", report_page(report)},
                 {"report.json", report.dump(2) + '\n'}},
                facts_for_manifest(report, files, job, layers), output);
  return report;
}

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
