#pragma once

#include "worker/activations/hidden_states.h"
#include "worker/quantize/recipe.h"
#include "worker/ranks/phases.h"

namespace gptq {

/// Quantizes one stage after another. For each, call `calibrate`, `solve` and `finish`, in that order.
class StageSolver {
 public:
  /// Sums over tokens are collective on all the worker's ranks. The factorization and the solve are shared among
  /// `solvers`.
  StageSolver(Worker worker, Communicator& solvers, const Architecture& model, const Recipe& recipe, PhaseMeter& meter)
      : worker_(worker), solvers_{worker.backend, solvers}, model_(model), recipe_(recipe), meter_(meter) {}

  /// Sums all that the solve needs over the tokens of `states`: the Hessian, unless the last stage's serves, and as the
  /// recipe asks, the sizes of the inputs and their drift from those of the `original` model.
  void calibrate(HiddenStates& states, HiddenStates* original, IncomingStage& source, WeightLayout layout);
  /// Factors the Hessian, corrects the source's weights for the drift, and rounds them if `layout` has a grid.
  DeviceStage solve(const DeviceStage& source, WeightLayout layout);
  /// Gives up the factor, unless the layer's next stage has the same input. Returns the damping that it needed.
  float finish(const Stage* next);

 private:
  void settle_inputs(HiddenStates& states, const DeviceStage& source, WeightLayout layout);
  [[nodiscard]] bool needs_drift(const Stage& stage) const;
  void sum_drift(HiddenStates& states, HiddenStates* original, const DeviceStage& source);
  void factor(const Stage& stage, WeightLayout layout);
  /// Moves the weights towards the original model's outputs. Unless `all_outputs`, only in those that this rank will
  /// round.
  void correct_drift(const DeviceStage& source, bool all_outputs);
  void equalize(const DeviceStage& source);

  Worker worker_;
  Worker solvers_;
  const Architecture& model_;
  const Recipe& recipe_;
  PhaseMeter& meter_;
  std::vector<float> channel_scales_;
  RoundedInputs inputs_;
  DeviceMatrix hessian_;
  std::optional<Factor> factor_;
  DeviceMatrix cross_covariance_;
  float strength_ = 0;
};

/// The outputs of a stage that this rank rounds.
Range own_outputs(const Stage& stage, const RowSharing& ranks);

}  // namespace gptq
