#pragma once

#include "model/description/stage_tensors.h"

namespace gptq {

/// Host memory for any one layer of a model. It has a slot for each place among a layer's stages, as large as the
/// largest stage in that place, because memory that a GPU reaches quickly is slow to get anew.
class LayerBuffer {
 public:
  LayerBuffer() = default;
  LayerBuffer(Backend& backend, const Architecture& model, const QuantizationLayout& layout);

  static Index bytes(const Architecture& model, const QuantizationLayout& layout);

  /// The stage in its slot, whose contents stay as they are.
  [[nodiscard]] HostStage slot_for(const Stage& stage, WeightLayout layout) const;

 private:
  struct Slot {
    HostMatrix vectors;
    HostMatrix block;
  };

  std::vector<Slot> slots_;
};

}  // namespace gptq
