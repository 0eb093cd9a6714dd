#pragma once

#include <optional>

#include "model/architecture.h"

namespace gptq {

/// How a stage's linears are stored: packed on a grid, or else as floats of a type.
struct WeightForm {
  DType type = DType::f32;
  std::optional<Grid> grid;
};

/// A stage's tensors as they travel from disk to a device: two flat blocks, and what lies where in them.
/// The small one can arrive first, which is all that calibration needs.
template <Space S>
struct StageTensors {
  View<S> vectors;  ///< f32 [1, vector_count()]
  View<S> matrix;   ///< u8 [1, matrix_bytes()]

  static Index vector_count(const Stage& stage) { return 2 * stage.inputs + stage.outputs(); }
  static Index matrix_bytes(const Stage& stage, WeightForm form) {
    if (!form.grid) return stage.inputs * stage.outputs() * size_of(form.type);
    return (form.grid->words(stage.inputs) * size_of(DType::i32) +
            form.grid->groups(stage.inputs) * size_of(DType::f16)) *
           stage.outputs();
  }

  // A vector that the model lacks is all zeros.
  [[nodiscard]] View<S> norm_weight(const Stage& stage) const { return vectors.col_block({0, stage.inputs}); }
  [[nodiscard]] View<S> norm_bias(const Stage& stage) const {
    return vectors.col_block({stage.inputs, 2 * stage.inputs});
  }
  [[nodiscard]] View<S> bias(const Stage& stage) const { return vectors.col_block({2 * stage.inputs, vectors.cols}); }

  /// [outputs, inputs]
  [[nodiscard]] View<S> dense(const Stage& stage, DType type) const {
    return {matrix.data, type, stage.outputs(), stage.inputs, stage.inputs};
  }
  [[nodiscard]] Packed<View, S> packed(const Stage& stage, Grid grid) const {
    const Index outputs = stage.outputs();
    const View<S> words{matrix.data, DType::i32, grid.words(stage.inputs), outputs, outputs};
    return {words, {words.at(words.rows), DType::f16, grid.groups(stage.inputs), outputs, outputs}};
  }
};

using HostStage = StageTensors<Space::host>;
using DeviceStage = StageTensors<Space::device>;

}  // namespace gptq
