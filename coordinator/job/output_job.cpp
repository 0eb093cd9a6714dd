#include "coordinator/job/output_job.h"

#include <spdlog/spdlog.h>

#include "coordinator/job/saved_activations.h"
#include "coordinator/job/source_identity.h"
#include "coordinator/plan/quantize_plan.h"
#include "coordinator/report/report.h"
#include "coordinator/report/verdict.h"
#include "storage/export/manifest.h"
#include "storage/export/side_files.h"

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

std::string name_of_file(const Samples& samples) {
  return "a file with the tokens " + digest_of(samples);
}

}  // namespace

OutputJob::OutputJob(const QuantizeOptions& options, Index host_budget)
    : options_(options),
      host_budget_(host_budget),
      checkpoint_(options.output.empty() ? last_name_of(options.source.model) + "-gptq" : options.output),
      files_(open_model(options.source.model, options.source.revision)),
      config_(read_source_config(*files_)),
      model_(describe(config_, has_side_head(*files_))),
      outline_(outline_job(options, model_, DType::f32)),
      format_(choose_format(options, outline_).format()),
      calibration_(choose_calibration(options.calibration, model_)) {
  const bool is_folder = fs::is_directory(options.source.model);
  // Only "name" and "calibration" reach the published files, which must not give away a user's paths.
  record_.about = as_valid_text({{"source", is_folder ? fs::absolute(options.source.model).string() : files_->name()},
                                 {"revision", files_->revision()},
                                 {"name", is_folder ? last_name_of(options.source.model) : files_->name()},
                                 {"from_hub", !is_folder},
                                 {"model_type", model_.model_type},
                                 {"format", format_},
                                 {"loader", options.loader},
                                 {"equalized", outline_.recipe.equalizes()},
                                 {"calibration", outline_.recipe.calibrates ? last_name_of(calibration_.name) : "none"},
                                 {"avoids_repeats", true}});
  if (outline_.recipe.calibrates && calibration_.source == Calibration::Source::file)
    keep_samples(read_samples(options_.calibration, *files_, model_, host_budget_));
  weights_ = std::make_unique<ModelWeights>(*files_, config_, ModelWeights::Use::source);
  record_.layout = outline_.layout;
  record_.layout.type = weights_->layout().type;
}

void OutputJob::keep_samples(const CalibrationSet& set) {
  record_.samples = set.samples;
  record_.held_out = set.held_out;
}

bool OutputJob::recall() {
  for (const std::string& file : side_files(*files_)) File::open(files_->path(file));  // fails now, not after the work
  files_->prefetch(weights_->store().shards());

  record_.settings = as_valid_text(deciding_options(options_, model_));
  if (outline_.recipe.calibrates && calibration_.source == Calibration::Source::file) {
    record_.settings["--calibration"] = name_of_file(record_.samples);
  } else if (outline_.recipe.calibrates) {
    record_.settings.update({{"--calibration", calibration_.name},
                             {"--samples", calibration_.shape.count},
                             {"--seq-len", calibration_.shape.length},
                             {"--seed", calibration_.seed}});
  }
  record_.settings.update(identity_of(config_, *weights_));
  // A file's tokens are in the settings. Those of any other source are on record, and are not made again to compare.
  if (outline_.recipe.calibrates && calibration_.source != Calibration::Source::file)
    record_.about["vocabulary"] = digest_of_vocabulary(*files_);
  if (auto recorded = checkpoint_.recall()) {
    keep_repeats_if_recorded(*recorded);
    check_same_job(recorded->settings, record_.settings, checkpoint_.output());
    check_rotation(*weights_, recorded->layout, checkpoint_.output());
    check_same_vocabulary(recorded->about);
    record_ = std::move(*recorded);
    record_.about["loader"] = options_.loader;
    return holds_finished_model();
  }
  if (holds_finished_model()) return true;
  if (outline_.recipe.calibrates && calibration_.source == Calibration::Source::data_set)
    keep_samples(read_samples(options_.calibration, *files_, model_, host_budget_));
  settle_rotation();
  if (const auto passes_left = sensitivities_needed(options_); !passes_left.empty())
    record_.about["surveys"] = passes_left;
  return false;
}

// A job that began when duplicate samples were kept goes on with them, if the file is still the same.
void OutputJob::keep_repeats_if_recorded(const JobRecord& recorded) {
  const bool reads_file = outline_.recipe.calibrates && calibration_.source == Calibration::Source::file;
  if (!reads_file || recorded.about.contains("avoids_repeats") || recorded.samples == record_.samples ||
      fs::is_other(calibration_.name))
    return;
  record_.settings["--calibration"] =
      name_of_file(read_samples(options_.calibration, *files_, model_, host_budget_, Repeats::kept).samples);
}

void OutputJob::settle_rotation() {
  if (const auto other = weights_->other_tensors(); record_.layout.rotated && !other.empty()) {
    spdlog::info("The model is not rotated, as '{}' may read its hidden states", other.front());
    record_.layout.rotated = false;
  }
  if (model_.norm.kind != NormKind::layer) return;
  for (Index layer = 0; layer <= model_.layers && record_.layout.rotated; ++layer) {
    for (const Stage& stage : record_.layout.stages(model_, layer)) {
      const HostStage tensors{.stage = stage, .vectors = host_matrix(DType::f32, 1, stage.vector_count())};
      weights_->read_vectors(stage, tensors.vectors);
      if (Rotation::can_fold(tensors)) continue;
      spdlog::warn("{}{} has a bias too large for its weight to be folded exactly, so the model is not rotated",
                   model_.prefix(layer), stage.norm);
      record_.layout.rotated = false;
      return;
    }
  }
}

void OutputJob::check_same_vocabulary(const OrderedJson& recorded) const {
  const auto of = [](const OrderedJson& job) { return OrderedJson{{"the tokenizer", job.at("vocabulary")}}; };
  if (!recorded.value("vocabulary", OrderedJson()).is_null())
    check_same_job(of(recorded), of(record_.about), checkpoint_.output());
}

bool OutputJob::holds_finished_model() {
  const fs::path& output = checkpoint_.output();
  const auto manifest = Manifest::of(output);
  if (!manifest) return false;
  const OrderedJson& made = manifest->job;
  check_same_job(made.at("settings"), record_.settings, output);
  check_same_vocabulary(made);
  for (Index layer = 0; layer <= model_.layers; ++layer)
    require_same_layer(*weights_, layer, made.at("layers").at(layer), output);

  if (made.at("format") != format_) return false;
  if (made.at("side_files") != digest_of_side_files(*files_)) {
    spdlog::info("The source's other files have changed, so the model is written again");
    return false;
  }
  if (const auto file = manifest->damaged_file(output)) {
    spdlog::warn("{} is missing or has changed, so the model is written again", output / *file);
    return false;
  }
  finished_outcome_ = made.at("result");
  return true;
}

const Checkpoint* OutputJob::begin_sensitivity_pass(const QuantizeJob& job, const std::vector<SensitivityTo>& left) {
  record_.about["surveys"] = left;
  record_.layout = job.layout;
  checkpoint_.lock();
  // layers with no record: only the settled job can tell whether they are ours
  if (checkpoint_.bytes() > 0) return nullptr;
  checkpoint_.begin(record_);
  return &checkpoint_;
}

Range OutputJob::begin(const QuantizeJob& job) {
  record_.about.erase("surveys");
  record_.layout = job.layout;
  checkpoint_.lock();
  checkpoint_.begin(record_);
  // The checkpoint holds the weights too. Their files may still be on their way from the hub, where all are alike.
  const bool is_folder = files_->revision().empty();
  restrict_like(checkpoint_.folder(), files_->path(is_folder ? weights_->store().shards().front() : "config.json"));
  writer_.emplace(*weights_, job.layout, format_named(format_), checkpoint_.folder() / "staging");
  require_disk_space(checkpoint_.output(), output_bytes(model_, job.layout) - checkpoint_.bytes(),
                     "the model with its checkpoint");

  reports_ = restore_layers(checkpoint_, model_, job.layout, *writer_);
  const Index done = std::ssize(reports_);
  checkpoint_.discard_from(done);
  return {done > model_.layers || !outline_.recipe.calibrates
              ? done
              : SavedActivations::newest(checkpoint_, model_, job.streams(1)),
          done};
}

std::unique_ptr<WeightFeed> OutputJob::open_finished(Backend& backend, const QuantizeJob& job) const {
  const auto reads = [this](const HostStage& target) {
    return Reads{[this, &target] { checkpoint_.read_stage(target); }};
  };
  return std::make_unique<ReadAhead>(backend, *weights_, ReadAhead::Origin{job.layout, job.replayed, reads});
}

std::unique_ptr<LayerWriter> OutputJob::open_layer_writer(Backend& backend, const QuantizeJob& job) {
  return std::make_unique<LayerWriter>(backend, job, checkpoint_, writer_.value(), reports_);
}

OrderedJson OutputJob::finish() {
  checkpoint_.discard_states();
  if (const auto fault = why_broken(model_, record_.layout, reports_)) {
    throw Error(
        "the result is broken, and no model was written: {0}. More bits or less sparsity may help, and 'gptq-dist "
        "doctor' checks the device. The checkpoint is kept, so 'gptq-dist export {1}' writes the model all the same.",
        *fault, checkpoint_.output());
  }
  return publish_model(writer_.value(), *weights_, config_, record_, reports_, checkpoint_.output());
}

}  // namespace gptq
