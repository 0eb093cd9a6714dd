#include "coordinator/output_job.h"

#include <spdlog/spdlog.h>

#include "coordinator/quantize_plan.h"
#include "coordinator/report.h"
#include "coordinator/resume_points.h"
#include "coordinator/verdict.h"
#include "storage/digest.h"

namespace gptq {
namespace {

std::string last_name_of(const std::string& path) {
  const fs::path whole = fs::absolute(path.empty() ? "." : path).lexically_normal();
  return (whole.has_filename() ? whole : whole.parent_path()).filename();
}

/// Names on a disk need not be UTF-8, which JSON must be.
OrderedJson as_valid_text(const OrderedJson& json) {
  return OrderedJson::parse(json.dump(-1, ' ', false, Json::error_handler_t::replace));
}

}  // namespace

OrderedJson identity_of(const Config& config, const ModelWeights& weights) {
  return {{"the config", Digest().add(Json(config.values()).dump()).hex()},
          {"the weights", weights.store().fingerprint()}};
}

OutputJob::OutputJob(const QuantizeOptions& options)
    : options_(options),
      checkpoint_(options.output.empty() ? last_name_of(options.source.model) + "-gptq" : options.output),
      files_(open_model(options.source.model, options.source.revision)),
      config_(read_source_config(*files_)),
      model_(describe(config_)),
      outline_(outline_job(options, model_, DType::f32)),
      calibration_(choose_calibration(options.calibration, model_)) {
  const bool is_folder = fs::is_directory(options.source.model);
  // Only "name" and "calibration" reach the published files, which must not give away a user's paths.
  record_.about = as_valid_text({{"source", is_folder ? fs::absolute(options.source.model).string() : files_->name()},
                                 {"revision", files_->revision()},
                                 {"name", is_folder ? last_name_of(options.source.model) : files_->name()},
                                 {"from_hub", !is_folder},
                                 {"model_type", model_.model_type},
                                 {"format", options.format},
                                 {"equalized", outline_.recipe.equalizes()},
                                 {"calibration", outline_.recipe.calibrates ? last_name_of(calibration_.name) : "none"},
                                 {"held_out", false}});
  if (outline_.recipe.calibrates && calibration_.source == Calibration::Source::file)
    keep_samples(read_samples(options_.calibration, *files_, model_));
  weights_ = std::make_unique<ModelWeights>(*files_, config_);
  record_.form = outline_.form;
  record_.form.type = weights_->form().type;
}

void OutputJob::keep_samples(const CalibrationSet& set) {
  record_.samples = set.samples;
  record_.held_out = set.held_out;
  record_.about["held_out"] = set.is_held_out;
}

bool OutputJob::recall() {
  for (const std::string& file : side_files(*files_)) File::open(files_->path(file));  // fails now, not after the work
  files_->prefetch(weights_->store().shards());

  record_.settings = as_valid_text(deciding_options(options_, model_));
  if (outline_.recipe.calibrates && calibration_.source == Calibration::Source::file) {
    record_.settings["--calibration"] = "a file with the tokens " + digest_of(record_.samples);
  } else if (outline_.recipe.calibrates) {
    record_.settings.update({{"--calibration", calibration_.name},
                             {"--samples", calibration_.shape.count},
                             {"--seq-len", calibration_.shape.length},
                             {"--seed", calibration_.seed}});
  }
  record_.settings.update(identity_of(config_, *weights_));
  if (auto recorded = checkpoint_.recall()) {
    check_same_job(recorded->settings, record_.settings, checkpoint_.output());
    record_ = std::move(*recorded);
    return holds_finished_model();
  }
  if (outline_.recipe.calibrates && calibration_.source == Calibration::Source::data_set)
    keep_samples(read_samples(options_.calibration, *files_, model_));
  settle_rotation();
  if (const auto surveys = surveys_of(options_); !surveys.empty()) record_.about["surveys"] = surveys;
  return false;
}

void OutputJob::settle_rotation() {
  if (model_.norm.kind != NormKind::layer) return;
  for (Index layer = 0; layer <= model_.layers && record_.form.rotated; ++layer) {
    for (const Stage& stage : record_.form.stages(model_, layer)) {
      const HostStage tensors{.stage = stage, .vectors = host_matrix(DType::f32, 1, vector_count(stage))};
      weights_->read_vectors(stage, tensors.vectors);
      if (Rotation::can_fold(tensors)) continue;
      spdlog::warn("{}{} has a bias too large for its weight to be folded exactly, so the model is not rotated",
                   model_.prefix(layer), stage.norm);
      record_.form.rotated = false;
      return;
    }
  }
}

bool OutputJob::holds_finished_model() const {
  if (!fs::exists(checkpoint_.output() / "config.json")) return false;
  try {
    const auto files = open_model(checkpoint_.output(), "");
    const Config config = read_config(*files);
    const ModelWeights written(*files, config);
    const auto format = format_of(config);
    return !format || format->name() == options_.format;
  } catch (const InputError& error) {
    spdlog::warn("{}; the model is written again", error.what());
    return false;
  }
}

const Checkpoint* OutputJob::begin_survey(const QuantizeJob& job, const std::vector<Surveyed>& left) {
  record_.about["surveys"] = left;
  record_.form = job.form;
  checkpoint_.lock();
  if (checkpoint_.bytes() > 0) return nullptr;  // layers with no record: only the settled job tells if they are ours
  checkpoint_.begin(record_);
  return &checkpoint_;
}

Range OutputJob::begin(const QuantizeJob& job) {
  record_.about.erase("surveys");
  record_.form = job.form;
  checkpoint_.lock();
  checkpoint_.begin(record_);
  remove_durably(checkpoint_.output() / "config.json");  // it is not the model that was asked for, or not whole
  writer_.emplace(*weights_, job.form, format_named(options_.format), checkpoint_.folder() / "staging");
  require_disk_space(checkpoint_.output(), output_bytes(model_, job.form) - checkpoint_.bytes(),
                     "the model with its checkpoint");

  reports_ = restore_layers(checkpoint_, model_, job.form, *writer_);
  const Index done = std::ssize(reports_);
  checkpoint_.discard_from(done);
  return {done > model_.layers || !outline_.recipe.calibrates
              ? done
              : ResumePoints::newest(checkpoint_, model_, job.streams(1)),
          done};
}

std::unique_ptr<WeightFeed> OutputJob::open_finished(Backend& backend, const QuantizeJob& job) const {
  const auto reads = [this](const HostStage& target) {
    return Reads{[this, &target] { checkpoint_.read_stage(target); }};
  };
  return std::make_unique<ReadAhead>(backend, *weights_, ReadAhead::Origin{job.form, job.replayed, reads});
}

std::unique_ptr<Spiller> OutputJob::open_spiller(Backend& backend, const QuantizeJob& job) {
  return std::make_unique<Spiller>(backend, job, checkpoint_, writer_.value(), reports_);
}

OrderedJson OutputJob::finish() {
  checkpoint_.discard_states();
  if (const auto fault = why_broken(model_, record_.form, reports_)) {
    throw Error(
        "the result is broken, and no model was written: {0}. More bits or less sparsity may help, and 'gptq-dist "
        "doctor' checks the device. The checkpoint is kept, so 'gptq-dist export {1}' writes the model all the same.",
        *fault, checkpoint_.output());
  }
  return publish_model(writer_.value(), *weights_, config_, record_, reports_, checkpoint_.output());
}

}  // namespace gptq
