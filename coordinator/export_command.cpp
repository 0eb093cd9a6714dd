#include <spdlog/spdlog.h>

#include "coordinator/commands.h"
#include "coordinator/loaders.h"
#include "coordinator/output_job.h"
#include "coordinator/quantize_plan.h"
#include "coordinator/report.h"
#include "coordinator/units.h"
#include "coordinator/verdict.h"

namespace gptq {
namespace {

/// Outside the job's own folder, the staging folder also marks what an interrupted export left.
fs::path staging_in(const fs::path& output) {
  fs::path staging = output / ".gptq-dist-export";
  if (fs::exists(output) && !fs::exists(staging) && !(fs::is_directory(output) && fs::is_empty(output)))
    throw InputError("the output {} already holds something. Choose another with -o.", output);
  return staging;
}

}  // namespace

void run(const World& world, const ExportOptions& options) {
  if (!world.is_root()) return;
  if (!fs::exists(fs::path(options.folder) / "checkpoint"))
    throw InputError("{} has no checkpoint/ to export", options.folder);
  Checkpoint checkpoint(options.folder);
  const auto job = checkpoint.recall();
  if (!job)
    throw InputError("{} has no sound record of its job. The job's own 'quantize' command makes it again.",
                     options.folder);

  const fs::path output = options.output.empty() ? options.folder : options.output;
  const bool in_place = fs::exists(output) && fs::equivalent(output, options.folder);
  const fs::path staging = in_place ? checkpoint.folder() / "staging" : staging_in(output);
  if (in_place) checkpoint.lock();
  for (Index layer = 0; layer <= std::ssize(job->form.grids); ++layer) {
    if (!checkpoint.read_layer(layer, {}))
      throw InputError("{} is not complete: layer {} is missing. The job's own 'quantize' command finishes it.",
                       options.folder, layer);
  }

  const std::string model = options.model.empty() ? job->about["source"].get<std::string>() : options.model;
  const auto files = open_model(model, job->about["revision"]);
  const Config config = read_source_config(*files);
  const ModelWeights source(*files, config);
  const OrderedJson identity = identity_of(config, source);
  for (const auto& [name, value] : identity.items()) {
    if (job->settings[name] != value)
      throw InputError("{} is not the model that {} was made from: {} changed. --model names the right one.", model,
                       options.folder, name);
  }

  ModelWriter writer(
      source, job->form,
      format_named(options.format.empty() ? job->about["format"].get<std::string>() : options.format, job->form),
      staging);
  require_disk_space(output, writer.bytes(), "the model");
  const std::vector<OrderedJson> layers = restore_layers(checkpoint, source.model(), job->form, writer);
  if (std::ssize(layers) <= source.model().layers)
    throw InputError("{} has a damaged layer. The job's own 'quantize' command redoes it.", options.folder);
  if (const auto fault = why_broken(source.model(), job->form, layers))
    spdlog::warn("this model is broken: {}", *fault);
  warn_of_loaders(writer.format().name(), source.model(), job->form);
  const OrderedJson report = publish_model(writer, source, config, *job, layers, output);
  spdlog::info("Wrote {} ({}) as {}", output, format_size(report["bytes"]), writer.format().name());
  fmt::print("{}\n", output);
}

}  // namespace gptq
