#pragma once

#include <deque>

#include "coordinator/job/session.h"
#include "storage/tensors/model_weights.h"
#include "worker/inference/evaluate.h"

namespace gptq {

/// A model that is to be run, and perhaps a reference. Every rank knows their shapes, and only the root their files.
class OpenModels {
 public:
  /// Every rank must make one, at the same point.
  OpenModels(const Session& session, const std::vector<ModelOptions>& names);

  [[nodiscard]] const std::vector<ModelToScore>& all() const { return models_; }
  /// The first model's files. Only the root has them.
  [[nodiscard]] ModelFiles& files() const { return *opened_.front().files; }
  [[nodiscard]] std::unique_ptr<WeightFeed> open_feed(std::size_t which) const;

  /// Collective: takes the windows through each model's layers once. `on_progress` gets the fraction that is done.
  [[nodiscard]] Scores score(const Windows& windows, const std::function<void(double)>& on_progress) const;

 private:
  struct Opened {
    explicit Opened(const ModelOptions& name)
        : files(open_model(name.model, name.revision)), config(read_config(*files)), weights(*files, config) {}

    std::unique_ptr<ModelFiles> files;
    Config config;
    ModelWeights weights;
  };

  [[nodiscard]] Plan plan_scoring(const Windows& windows) const;

  const Session& session_;
  std::deque<Opened> opened_;
  std::vector<ModelToScore> models_;
};

}  // namespace gptq
