#pragma once

#include "coordinator/calibration.h"
#include "coordinator/read_ahead.h"
#include "coordinator/spiller.h"

namespace gptq {

/// The root's side of `quantize`: the source model, the output folder, and what an earlier run left there.
/// Its steps are called in the order they stand here.
class OutputJob {
 public:
  /// Checks all that can be checked without the weights' contents. Writes nothing.
  explicit OutputJob(const QuantizeOptions& options);

  [[nodiscard]] const Config& config() const { return config_; }
  [[nodiscard]] const ModelWeights& weights() const { return *weights_; }
  [[nodiscard]] const fs::path& output() const { return output_; }
  /// Empty until they are known.
  [[nodiscard]] const Samples& samples() const { return samples_; }

  /// Starts the downloads, and compares the job with the one on record. Afterwards the samples are known, unless the
  /// model has yet to write them. Returns false if the folder already holds the finished model.
  bool recall();

  /// Takes the folder, and returns the number of layers that are already done.
  Index begin(Backend& backend, const Samples& samples);

  [[nodiscard]] ReadAhead::Finished finished(Index layers) const { return {&checkpoint_, layers, grid_}; }
  LayerSink& sink() { return spiller_.value(); }

  /// Returns the bytes of the model's tensors.
  Index finish();

 private:
  [[nodiscard]] bool holds_finished_model() const;

  const QuantizeOptions& options_;
  fs::path output_;
  Checkpoint checkpoint_;
  std::unique_ptr<ModelFiles> files_;
  Config config_;
  Architecture model_;
  Grid grid_;
  Calibration calibration_;
  Samples samples_;
  std::unique_ptr<ModelWeights> weights_;
  Json settings_;
  std::optional<ModelWriter> writer_;
  std::optional<Spiller> spiller_;
};

}  // namespace gptq
