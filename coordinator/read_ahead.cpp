#include "coordinator/read_ahead.h"

namespace gptq {

ReadAhead::ReadAhead(Backend& backend, const ModelWeights& weights, Origin origin)
    : backend_(backend), weights_(weights), origin_(std::move(origin)), layer_(origin_.layers.begin) {
  if (origin_.layers.size() == 0) return;
  const std::vector<Stage> stages = weights.model().stages();
  for (std::size_t i = 0; i < stages.size(); ++i)
    slots_.push_back(
        {HostStage::allocate(backend, stages[i], origin_.form.at(layer_, i), origin_.form.most_bytes(stages[i], i))});
  for (std::size_t i = 0; i < stages.size(); ++i) start(i, layer_);
}

ReadAhead::~ReadAhead() {
  if (std::uncaught_exceptions() > 0) weights_.store().files().cancel();  // a reader may be waiting for a download
}

Index ReadAhead::host_bytes(const Architecture& model, const ModelForm& form, bool head) {
  const auto vector_bytes = [](const Stage& stage) { return vector_count(stage) * size_of(DType::f32); };
  const std::vector<Stage> stages = model.stages();
  Index layer = 0;
  for (std::size_t i = 0; i < stages.size(); ++i) layer += form.most_bytes(stages[i], i) + vector_bytes(stages[i]);
  return head ? std::max(layer, matrix_bytes(model.head(), {form.type}) + vector_bytes(model.head())) : layer;
}

void ReadAhead::start(std::size_t stage, Index layer) {
  Slot& slot = slots_[stage];
  slot.tensors.stage.layer = layer;
  slot.tensors.form = origin_.form.at(layer, stage);
  for (auto& read : origin_.reads(slot.tensors)) slot.reads.push_back(readers_.post(std::move(read)));
}

const HostStage* ReadAhead::next() {
  // The head is read only when it is asked for, in the room of the layers.
  if (slots_.empty()) {
    slots_.push_back(
        {HostStage::allocate(backend_, origin_.head.value_or(weights_.model().head()), {origin_.form.type})});
    start(0, layer_);
  }
  for (auto& read : std::exchange(slots_[stage_].reads, {})) read.get();
  return &slots_[stage_].tensors;
}

void ReadAhead::release() {
  const bool more = layer_ + 1 < origin_.layers.end;
  if (more) start(stage_, layer_ + 1);
  if (++stage_ < slots_.size()) return;
  stage_ = 0;
  ++layer_;
  if (!more) slots_.clear();
}

std::unique_ptr<WeightFeed> open_feed(Backend& backend, const ModelWeights* weights, Index first_layer,
                                      std::optional<Stage> head) {
  if (weights == nullptr) return std::make_unique<WeightFeed>();
  const auto reads = [weights](const HostStage& target) { return weights->reads(target); };
  return std::make_unique<ReadAhead>(
      backend, *weights,
      ReadAhead::Origin{weights->form(), {first_layer, weights->model().layers}, reads, std::move(head)});
}

}  // namespace gptq
