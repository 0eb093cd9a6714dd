#include <spdlog/spdlog.h>

#include "coordinator/cli/units.h"
#include "coordinator/commands/commands.h"
#include "coordinator/job/output_job.h"
#include "coordinator/job/source_identity.h"
#include "coordinator/plan/quantize_plan.h"
#include "coordinator/recipe/loaders.h"
#include "coordinator/report/report.h"
#include "coordinator/report/verdict.h"
#include "storage/export/manifest.h"
#include "storage/export/side_files.h"

namespace gptq {
namespace {

/// The folder for the lock and the staged files, when exporting elsewhere than to the job's own folder. If it is still
/// there afterwards, an export was interrupted.
fs::path work_folder_in(const fs::path& output) {
  fs::path folder = output / ".gptq-dist-export";
  if (fs::exists(output) && !fs::exists(folder) && !(fs::is_directory(output) && fs::is_empty(output)))
    throw InputError("the output {} already holds something. Choose another with -o.", output);
  return folder;
}

/// The format of the model in the job's folder, which an earlier export may have changed, or else the job's own.
std::string present_format(const fs::path& folder, const JobRecord& job) {
  if (const auto manifest = Manifest::of(folder)) return manifest->job.at("format");
  const auto format = fs::exists(folder / "config.json") ? format_of(read_config(*open_model(folder, ""))) : nullptr;
  return format ? std::string(format->name()) : job.about["format"].get<std::string>();
}

/// Unless the options say otherwise, the model stays as it is. Notes the loader in the job.
Loading choose_format(const ExportOptions& options, JobRecord& job, const Architecture& model) {
  const auto manifest = Manifest::of(options.folder);
  const std::string loader =
      !options.loader.empty() ? options.loader : (manifest ? manifest->job : job.about).value("loader", "");
  job.about["loader"] = loader;
  Loading present(present_format(options.folder, job), model, job.layout);
  if (options.format.empty() && present.suits(loader)) return present;
  return Loading::choose(options.format, loader, model, job.layout);
}

}  // namespace

void run(const World& world, const ExportOptions& options) {
  if (!world.is_root()) return;
  if (!fs::exists(fs::path(options.folder) / "checkpoint"))
    throw InputError("{} has no checkpoint/ to export", options.folder);
  Checkpoint checkpoint(options.folder);
  auto job = checkpoint.recall();
  if (!job)
    throw InputError("{} has no sound record of its job. The job's own 'quantize' command makes it again.",
                     options.folder);

  const fs::path output = options.output.empty() ? options.folder : options.output;
  const bool in_place = fs::exists(output) && fs::equivalent(output, options.folder);
  const fs::path work = in_place ? checkpoint.folder() : work_folder_in(output);
  if (in_place) checkpoint.lock();
  for (Index layer = 0; layer <= std::ssize(job->layout.grids); ++layer) {
    if (!checkpoint.read_layer(layer, {}))
      throw InputError("{} is not complete: layer {} is missing. The job's own 'quantize' command finishes it.",
                       options.folder, layer);
  }

  const std::string model = options.model.empty() ? job->about["source"].get<std::string>() : options.model;
  const auto files = open_model(model, Manifest::of(options.folder).value_or(Manifest{job->about}).job.at("revision"));
  const Config config = read_source_config(*files);
  const ModelWeights source(*files, config, ModelWeights::Use::source);
  OrderedJson identity = identity_of(config, source);
  OrderedJson recorded = job->settings;
  if (job->about.contains("vocabulary")) {
    identity["the tokenizer"] = digest_of_vocabulary(*files);
    recorded["the tokenizer"] = job->about["vocabulary"];
  }
  for (const auto& [name, value] : identity.items()) {
    if (recorded[name] != value)
      throw InputError("{} is not the model that {} was made from: {} changed. --model names the right one.", model,
                       options.folder, name);
  }

  check_rotation(source, job->layout, options.folder);

  const Loading loading = choose_format(options, *job, source.model());
  std::optional<FolderLock> lock;
  if (!in_place) {
    fs::create_directories(work);
    lock.emplace(work / "lock");
  }
  ModelWriter writer(source, job->layout, format_named(loading.format()), work / "staging");
  require_disk_space(output, writer.bytes(), "the model");
  const std::vector<OrderedJson> layers = restore_layers(checkpoint, source.model(), job->layout, writer);
  if (std::ssize(layers) <= source.model().layers)
    throw InputError("{} has a damaged layer. The job's own 'quantize' command redoes it.", options.folder);
  if (const auto fault = why_broken(source.model(), job->layout, layers))
    spdlog::warn("this model is broken: {}", *fault);
  loading.warn();
  const OrderedJson report = publish_model(writer, source, config, *job, layers, output);
  lock.reset();
  if (!in_place) fs::remove_all(work);
  spdlog::info("Wrote {} ({}) as {}", output, format_size(report["bytes"]), writer.format().name());
  fmt::print("{}\n", output);
}

}  // namespace gptq
