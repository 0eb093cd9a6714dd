#include "coordinator/report/report.h"

#include "coordinator/recipe/loaders.h"
#include "coordinator/report/descriptions.h"
#include "coordinator/report/statistics.h"
#include "storage/export/side_files.h"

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
      {"grids", describe_grids(model, job.layout)},
      {"mean_bits", job.layout.mean_bits(model)},
      {"rewrite", describe_rewrite(job.layout, equalized)},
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
  report["statistics"] = count_statistics(writer, model, job.layout);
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
  const Loading loading(writer.format().name(), source.model(), job.layout);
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

}  // namespace gptq
