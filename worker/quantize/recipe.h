#pragma once

#include "kernels/gptq/solver.h"
#include "model/transforms/equalization.h"

namespace gptq {

/// Everything that tells one way of quantizing from another, but for the grids, the sparsities and the rotation, which
/// are in QuantizationLayout.
struct Recipe {
  bool calibrates = true;
  Precision precision = Precision::int16;  ///< The precision of the products whose results only feed the Hessians.
  Conditioning conditioning;
  Rounding rounding;
  /// A sample's first token becomes the attention sink: most heads of every later token read its key and value, and it
  /// looks nothing like them. In attention's Hessian it counts for this share of the sample, beside itself.
  float sink_weight = 0.1F;
  Equalization equalization;
  InputGrid inputs;     ///< The input grid that channel scales are chosen for, also in a stage that stays in floats.
  bool refits = false;  ///< Makes up for the rounding of a stage's inputs, by least squares.
  bool corrects_drift = false;  ///< Aims each stage at the original model's outputs, which takes a second stream.

  /// Mixtures are left out, since the quantized and the original model may send a token to different experts.
  [[nodiscard]] bool corrects_drift_in(const Stage& stage) const {
    return corrects_drift && !stage.is_expert() && !stage.is_router();
  }
  [[nodiscard]] bool equalizes() const { return equalization.power > 0; }
};

}  // namespace gptq
