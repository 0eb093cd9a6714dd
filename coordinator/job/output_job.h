#pragma once

#include "coordinator/data/calibration.h"
#include "coordinator/job/layer_writer.h"
#include "coordinator/job/read_ahead.h"
#include "coordinator/recipe/choices.h"

namespace gptq {

/// The root's side of `quantize`: the source model, the output folder, and what an earlier run left there. Its methods
/// are called in the order in which they stand here.
class OutputJob {
 public:
  /// Checks all that can be checked without the weights' contents. Writes nothing.
  OutputJob(const QuantizeOptions& options, Index host_budget);

  [[nodiscard]] const Config& config() const { return config_; }
  [[nodiscard]] const ModelWeights& weights() const { return *weights_; }
  [[nodiscard]] const std::string& format() const { return format_; }
  [[nodiscard]] Checkpoint& checkpoint() { return checkpoint_; }
  /// The job's record, as far as it is known yet.
  [[nodiscard]] const JobRecord& record() const { return record_; }

  /// Starts the downloads, and compares the job with the one on record. Afterwards the samples are known, unless the
  /// model has yet to write them. Returns whether the finished model is there.
  bool recall();
  /// What --json prints, where `recall` has found the finished model.
  [[nodiscard]] const OrderedJson& finished_outcome() const { return finished_outcome_; }
  void keep_samples(const CalibrationSet& set);

  /// Locks the folder and records the job as far as it is settled. Returns the checkpoint for the hidden states of the
  /// next sensitivity pass, or null if they are not saved.
  const Checkpoint* begin_sensitivity_pass(const QuantizeJob& job, const std::vector<SensitivityTo>& left);
  /// Locks the folder and records the settled job. Returns the layers that are done, from the first that has to be
  /// replayed.
  Range begin(const QuantizeJob& job);
  /// A feed of the finished layers that have to be replayed.
  [[nodiscard]] std::unique_ptr<WeightFeed> open_finished(Backend& backend, const QuantizeJob& job) const;
  [[nodiscard]] std::unique_ptr<LayerWriter> open_layer_writer(Backend& backend, const QuantizeJob& job);

  /// Publishes the model, and returns report.json.
  OrderedJson finish();

 private:
  void keep_repeats_if_recorded(const JobRecord& recorded);
  void settle_rotation();
  void check_same_vocabulary(const OrderedJson& recorded) const;
  bool holds_finished_model();

  const QuantizeOptions& options_;
  Index host_budget_;
  Checkpoint checkpoint_;
  std::unique_ptr<ModelFiles> files_;
  Config config_;
  Architecture model_;
  QuantizeJob outline_;
  std::string format_;
  Calibration calibration_;
  JobRecord record_;
  std::unique_ptr<ModelWeights> weights_;
  std::optional<ModelWriter> writer_;
  std::vector<OrderedJson> reports_;
  OrderedJson finished_outcome_;
};

}  // namespace gptq
