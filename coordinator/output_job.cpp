#include "coordinator/output_job.h"

#include <spdlog/spdlog.h>

#include "coordinator/quantize_plan.h"
#include "storage/digest.h"

namespace gptq {
namespace {

fs::path choose_output(const QuantizeOptions& options) {
  if (!options.output.empty()) return options.output;
  const fs::path model = fs::absolute(options.source.model.empty() ? "." : options.source.model).lexically_normal();
  return (model.has_filename() ? model : model.parent_path()).filename().string() + "-gptq";
}

}  // namespace

OutputJob::OutputJob(const QuantizeOptions& options)
    : options_(options),
      output_(choose_output(options)),
      checkpoint_(output_),
      files_(open_model(options.source.model, options.source.revision)),
      config_(read_source_config(*files_)),
      model_(describe(config_)),
      grid_(choose_grid(options, model_)),
      calibration_(choose_calibration(options.calibration, model_)) {
  if (calibration_.source == Calibration::Source::file) samples_ = read_samples(options.calibration, *files_, model_);
  weights_ = std::make_unique<ModelWeights>(*files_, model_, std::nullopt);
}

bool OutputJob::recall() {
  for (const std::string& file : side_files(*files_)) File::open(files_->path(file));  // fails now, not after the work
  files_->prefetch(weights_->store().shards());

  const bool from_file = calibration_.source == Calibration::Source::file;
  settings_ = {{"--bits", grid_.bits},
               {"--group-size", grid_.group_size},
               {"--calibration", from_file ? "a file with the tokens " + digest_of(samples_) : calibration_.name()},
               {"--samples", from_file ? std::ssize(samples_) : calibration_.shape.count},
               {"--seq-len", from_file ? Json() : Json(calibration_.shape.length)},
               {"--seed", from_file ? Json() : Json(calibration_.seed)},
               {"the recipe", "default"},
               {"the config", Digest().add(Json(config_.values()).dump()).hex()},
               {"the weights", weights_->store().fingerprint()}};
  if (auto recorded = checkpoint_.recall(settings_)) {
    samples_ = std::move(*recorded);
    return !holds_finished_model();
  }
  if (calibration_.source == Calibration::Source::c4) samples_ = read_samples(options_.calibration, *files_, model_);
  return true;
}

bool OutputJob::holds_finished_model() const {
  if (!fs::exists(output_ / "config.json")) return false;
  try {
    const ModelWeights written(*open_model(output_, ""), model_, grid_);
    return true;
  } catch (const InputError& error) {
    spdlog::warn("{}; the model is written again", error.what());
    return false;
  }
}

Index OutputJob::begin(Backend& backend, const Samples& samples) {
  checkpoint_.lock();
  checkpoint_.begin(settings_, samples);
  fs::remove(output_ / "config.json");  // it is not a whole model, so it must not look like one
  writer_.emplace(*weights_, grid_, checkpoint_.folder() / "staging");
  require_disk_space(output_, output_bytes(model_, weights_->form().type, grid_) - checkpoint_.bytes(),
                     "the model with its checkpoint");
  return spiller_.emplace(backend, model_, grid_, checkpoint_, *writer_).restore();
}

Index OutputJob::finish() {
  spiller_.value().drain();
  return writer_.value().finish(config_, output_);
}

}  // namespace gptq
