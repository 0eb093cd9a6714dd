#pragma once

#include "worker/hidden_states.h"
#include "worker/phases.h"
#include "worker/recipe.h"

namespace gptq {

/// Takes one stage after another from floats to its grid. The calls come in the order they stand here.
class StageSolver {
 public:
  /// What is summed over tokens is collective on the worker's ranks, and the rest on `solvers`, who share it.
  StageSolver(Worker worker, Communicator& solvers, const Architecture& model, const Recipe& recipe, PhaseMeter& meter)
      : worker_(worker), solvers_{worker.backend, solvers}, model_(model), recipe_(recipe), meter_(meter) {}

  /// For a recipe that rounds inputs: chooses their steps and their levels.
  void settle_inputs(HiddenStates& states, const DeviceStage& source, WeightForm form);
  /// Unless the last stage's factor serves.
  void sum_hessian(HiddenStates& states, const Stage& stage, const DeviceMatrix& vectors);
  void factor(const Stage& stage, WeightForm form);
  /// How far the stage's inputs are from those in the `original` model, or without one from what they were before they
  /// were rounded. Only where the recipe makes up for that.
  void sum_pull(HiddenStates& states, HiddenStates* original, const DeviceStage& source);

  /// Changes the weights by that pull. With `all_outputs` false, only for the outputs that this rank is about to round.
  void follow(const DeviceStage& source, bool all_outputs);
  /// Follows, too. Without a grid, nothing is rounded.
  DeviceStage solve(const DeviceStage& source, WeightForm form);
  /// Gives up the factor, unless the layer's next stage has the same input. Returns the damping that it needed.
  float finish(const Stage* next);

 private:
  void equalize(const DeviceStage& source);

  Worker worker_;
  Worker solvers_;
  const Architecture& model_;
  const Recipe& recipe_;
  PhaseMeter& meter_;
  std::vector<float> steps_;
  RoundedInputs inputs_;
  DeviceMatrix hessian_;
  std::optional<Factor> factor_;
  DeviceMatrix pull_;
  float strength_ = 0;
};

/// The outputs of a stage that this rank rounds.
Range own_outputs(const Stage& stage, const RowSharing& ranks);

}  // namespace gptq
