#include "coordinator/job/layer_buffer.h"

namespace gptq {
namespace {

struct SlotSize {
  Index floats = 0;
  Index matrix_bytes = 0;
};

std::vector<SlotSize> slot_sizes(const Architecture& model, const QuantizationLayout& layout) {
  std::vector<SlotSize> sizes;
  for (const Index layer : layout.distinct_layers(model)) {
    for (const Stage& stage : model.stages(layer)) {
      SlotSize& size = stage.index < sizes.size() ? sizes[stage.index] : sizes.emplace_back();
      size = {std::max(size.floats, stage.vector_count()),
              std::max(size.matrix_bytes, matrix_bytes(stage, layout.of(stage)))};
    }
  }
  return sizes;
}

}  // namespace

LayerBuffer::LayerBuffer(Backend& backend, const Architecture& model, const QuantizationLayout& layout) {
  for (const SlotSize size : slot_sizes(model, layout))
    slots_.push_back(
        {backend.allocate_host(DType::f32, 1, size.floats), backend.allocate_host(DType::u8, 1, size.matrix_bytes)});
}

Index LayerBuffer::bytes(const Architecture& model, const QuantizationLayout& layout) {
  Index total = 0;
  for (const SlotSize size : slot_sizes(model, layout)) total += size.floats * size_of(DType::f32) + size.matrix_bytes;
  return total;
}

HostStage LayerBuffer::slot_for(const Stage& stage, WeightLayout layout) const {
  HostStage tensors{stage, layout, slots_[stage.index].vectors, slots_[stage.index].block};
  tensors.vectors.cols = tensors.vectors.stride = stage.vector_count();
  return tensors;
}

}  // namespace gptq
