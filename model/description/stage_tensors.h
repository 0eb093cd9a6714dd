#pragma once

#include "kernels/core/backend.h"
#include "model/description/quantization_layout.h"

namespace gptq {

template <Space S>
View<S> part_of(View<S> vectors, const Stage& stage, std::string_view part) {
  return vectors.col_block(stage.part(part));
}

/// The norm whose weight and bias are these parts of a stage's vectors.
inline Normalization normalization(const Architecture::Norm& norm, const Stage& stage, DeviceView vectors,
                                   std::string_view weight, std::string_view bias = {}) {
  return {norm.kind, norm.epsilon, part_of(vectors, stage, weight),
          norm.kind == NormKind::layer ? part_of(vectors, stage, bias) : DeviceView{}};
}

inline void scale_by(Backend& backend, DeviceView x, float factor) {
  if (factor != 1) backend.blend({.a = x, .b = x, .factor = factor - 1, .target = x});
}

inline DType float_type_of(const Stage& stage, WeightLayout layout) {
  return stage.keeps_f32 ? DType::f32 : layout.type;
}

inline Index matrix_bytes(const Stage& stage, WeightLayout layout) {
  return layout.grid ? HostPacked::bytes(*layout.grid, stage.inputs, stage.outputs())
                     : stage.inputs * stage.outputs() * size_of(float_type_of(stage, layout));
}

/// A stage's tensors as they travel between disks and devices: two flat blocks, and what lies where in them.
/// The small one can arrive first, which is all that calibration needs.
template <Space S>
struct StageTensors {
  Stage stage;
  WeightLayout layout;
  Matrix<S> vectors;  ///< f32 [1, vector_count()]
  Matrix<S> block;    ///< u8, of matrix_bytes() or more

  static StageTensors allocate(Backend& backend, const Stage& stage, WeightLayout layout) {
    const auto row = [&](DType type, Index count) {
      if constexpr (S == Space::host) {
        return backend.allocate_host(type, 1, count);
      } else {
        return backend.allocate(type, 1, count);
      }
    };
    return {stage, layout, row(DType::f32, stage.vector_count()), row(DType::u8, matrix_bytes(stage, layout))};
  }

  [[nodiscard]] View<S> part(std::string_view which) const { return part_of<S>(vectors, stage, which); }
  /// The weights of Modules::float_in, [outputs, inputs].
  [[nodiscard]] View<S> float_weights() const {
    return part(kFloatWeights).reshaped(stage.part(kFloatWeights).size() / stage.inputs, stage.inputs);
  }
  [[nodiscard]] View<S> matrix() const { return block.reshaped(1, matrix_bytes(stage, layout)); }

  /// The weights as floats, [outputs, inputs]. The channel scales are already in them.
  [[nodiscard]] View<S> dense() const {
    return {block.data, float_type_of(stage, layout), stage.outputs(), stage.inputs, stage.inputs};
  }
  [[nodiscard]] Packed<S> packed() const {
    Packed<S> parts = Packed<S>::within(block, layout.grid.value(), stage.inputs, stage.outputs());
    parts.channel_scales = part(kChannelScales);
    return parts;
  }
};

using HostStage = StageTensors<Space::host>;
using DeviceStage = StageTensors<Space::device>;

/// A stage's tensors in ordinary memory, for where there is no device.
inline HostStage host_stage(const Stage& stage, WeightLayout layout) {
  return {stage, layout, host_matrix(DType::f32, 1, stage.vector_count()),
          host_matrix(DType::u8, 1, matrix_bytes(stage, layout))};
}

}  // namespace gptq
