#include "coordinator/job/read_ahead.h"

#include <ranges>

namespace gptq {

ReadAhead::ReadAhead(Backend& backend, const ModelWeights& weights, Origin origin)
    : backend_(backend), weights_(weights), origin_(std::move(origin)), layer_(origin_.layers.begin) {
  if (origin_.layers.size() == 0) return;
  buffer_ = LayerBuffer(backend, weights.model(), origin_.layout);
  next_layer_ = weights.model().stages(layer_);
  for (const Stage& stage : next_layer_) start(buffer_.slot_for(stage, origin_.layout.of(stage)));
  begin_layer();
}

ReadAhead::~ReadAhead() {
  if (std::uncaught_exceptions() > 0) weights_.store().files().cancel();  // a reader may be waiting for a download
}

Index ReadAhead::host_bytes(const Architecture& model, const QuantizationLayout& layout, bool head) {
  const Index of_head = matrix_bytes(model.head(), {layout.type}) + model.head().vector_count() * size_of(DType::f32);
  return std::max(LayerBuffer::bytes(model, layout), head ? of_head : 0);
}

void ReadAhead::begin_layer() {
  stage_count_ = next_layer_.size();
  next_layer_ = layer_ + 1 < origin_.layers.end ? weights_.model().stages(layer_ + 1) : std::vector<Stage>();
  // The slots that this layer has no use for are free already.
  for (const Stage& stage : next_layer_ | std::views::drop(stage_count_))
    start(buffer_.slot_for(stage, origin_.layout.of(stage)));
}

void ReadAhead::start(const HostStage& tensors) {
  Slot& slot = slots_[tensors.stage.index];
  slot.tensors = tensors;
  for (auto& read : origin_.reads(slot.tensors)) slot.reads.push_back(readers_.post(std::move(read)));
}

const HostStage* ReadAhead::next() {
  // The head is read only when it is asked for, once the layers have given up their memory.
  if (slots_.empty()) {
    start(HostStage::allocate(backend_, origin_.head.value_or(weights_.model().head()), {origin_.layout.type}));
    stage_count_ = 1;
  }
  for (auto& read : std::exchange(slots_[stage_].reads, {})) read.get();
  return &slots_[stage_].tensors;
}

void ReadAhead::release() {
  if (stage_ < next_layer_.size()) start(buffer_.slot_for(next_layer_[stage_], origin_.layout.of(next_layer_[stage_])));
  if (++stage_ < stage_count_) return;
  stage_ = 0;
  ++layer_;
  if (!next_layer_.empty()) return begin_layer();
  slots_.clear();
  buffer_ = {};
}

std::unique_ptr<WeightFeed> open_feed(Backend& backend, const ModelWeights* weights, Index first_layer,
                                      std::optional<Stage> head) {
  if (weights == nullptr) return std::make_unique<WeightFeed>();
  const auto reads = [weights](const HostStage& target) { return weights->reads(target); };
  return std::make_unique<ReadAhead>(
      backend, *weights,
      ReadAhead::Origin{weights->layout(), {first_layer, weights->model().layers}, reads, std::move(head)});
}

}  // namespace gptq
