#pragma once

#include <map>

#include "model/description/stage_tensors.h"

namespace gptq {

/// Rewrites a model, a stage at a time, into an equivalent one whose residual stream and attention values are turned
/// by orthogonal matrices. That spreads every outlier over all channels. The norms' weights go into the linears, since
/// only a norm without them commutes with a rotation.
class Rotation {
 public:
  /// `model` must outlive it.
  Rotation(Backend& backend, const Architecture& model);
  /// The model's rotation if the layout is rotated, and otherwise nothing.
  static std::optional<Rotation> of(Backend& backend, const Architecture& model, const QuantizationLayout& layout) {
    return layout.rotated ? std::make_optional<Rotation>(backend, model) : std::nullopt;
  }

  /// Rotates a layer's stage, the head or the embedding, which must be floats.
  void apply(const DeviceStage& tensors) const;
  /// Rotates rows of the embedding.
  void apply(DeviceView embeddings) const;

  /// Whether rotating leaves the model the same. It does not where a norm's weights act on the residual stream itself,
  /// or where the stream leaves the model.
  static bool suits(const Architecture& model);
  /// Whether a stage's norm can go into its linears. A LayerNorm's bias has to be divided by its weight, which must not
  /// blow it up.
  static bool can_fold(const HostStage& tensors);

 private:
  void fold_norm(const DeviceStage& tensors) const;

  Backend& backend_;
  const Architecture& model_;
  DeviceMatrix residual_;
  std::map<Index, DeviceMatrix> values_by_size_;  // of a head
};

}  // namespace gptq
