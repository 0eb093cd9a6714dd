#include <spdlog/spdlog.h>

#include "coordinator/commands/commands.h"
#include "coordinator/data/calibration.h"
#include "coordinator/plan/quantize_plan.h"
#include "storage/export/side_files.h"
#include "storage/tensors/model_weights.h"
#include "worker/ranks/machine.h"

namespace gptq {

void run(const World& world, const FetchOptions& options) {
  if (!world.is_root()) return;
  const auto files = open_model(options.source.model, options.source.revision);
  const ModelWeights weights(*files, read_source_config(*files), ModelWeights::Use::source);
  files->prefetch(weights.store().shards());
  if (choose_calibration(options.calibration, weights.model()).source == Calibration::Source::data_set) {
    read_samples(options.calibration, *files, weights.model(), available_host_memory());
  }
  for (const auto& names : {side_files(*files), weights.store().shards()}) {
    for (const std::string& name : names) files->path(name);
  }
  spdlog::info("'quantize' with the same options now needs no network.");
  fmt::print("{}\n", files->path("config.json").parent_path());
}

}  // namespace gptq
