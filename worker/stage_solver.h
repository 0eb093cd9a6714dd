#pragma once

#include "worker/hidden_states.h"
#include "worker/phases.h"
#include "worker/recipe.h"

namespace gptq {

/// Takes one stage after another from floats to its grid, with the work shared among the ranks. All calls are
/// collective, and come in the order they stand here.
class StageSolver {
 public:
  StageSolver(Worker worker, const Architecture& model, const Recipe& recipe, PhaseMeter& meter)
      : worker_(worker), model_(model), recipe_(recipe), meter_(meter) {}

  /// Sums and factors the stage's Hessian, unless the last stage's serves.
  void calibrate(HiddenStates& states, const Stage& stage, const DeviceMatrix& vectors);

  /// Changes the weights so that they make up for the error in their inputs. `pull` is this rank's HiddenStates::pull.
  /// With `all_outputs` false, only for the outputs that this rank is about to round.
  void follow(const DeviceStage& tensors, const DeviceMatrix& pull, bool all_outputs);

  /// Without a grid, the tensors are only equalized.
  DeviceStage solve(const DeviceStage& tensors, WeightForm form);

  /// Gives up the factor, unless the layer's next stage has the same input. Returns the damping that it needed.
  float finish(const Stage* next);

 private:
  void equalize(const DeviceStage& tensors);

  Worker worker_;
  const Architecture& model_;
  const Recipe& recipe_;
  PhaseMeter& meter_;
  std::optional<Factor> factor_;
  std::vector<float> steps_;
};

/// The outputs of a stage that this rank rounds.
Range own_outputs(const Stage& stage, const RowSharing& ranks);

}  // namespace gptq
