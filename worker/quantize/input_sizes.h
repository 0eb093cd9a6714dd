#pragma once

#include "worker/activations/hidden_states.h"
#include "worker/quantize/recipe.h"

namespace gptq {

/// How large each of a stage's inputs gets, over the tokens of all ranks: a histogram for each.
class InputSizes {
 public:
  /// Collective. Where every token will have a scale of its own, sizes are relative to their token's.
  InputSizes(Worker worker, HiddenStates& states, const DeviceStage& source, const Recipe& recipe);

  /// For each input, the square of a mean that leans towards its largest values, as those set a scale.
  [[nodiscard]] std::vector<float> squared_peaks() const;

  /// The static scale for the inputs, after their channel scales, with which the linears' outputs have the least
  /// squared error. `weight_squares` are by input. The scale is exact in both 16-bit types.
  [[nodiscard]] float least_error_scale(InputGrid grid, std::span<const float> channel_scales,
                                        std::span<const float> weight_squares) const;

 private:
  void for_each_input(const std::function<void(Index, std::span<const float>)>& visit) const;

  Backend& backend_;
  DeviceMatrix counts_;
};

}  // namespace gptq
