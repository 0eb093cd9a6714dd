#include "coordinator/read_ahead.h"

namespace gptq {

ReadAhead::ReadAhead(Backend& backend, const ModelWeights& weights, Finished finished)
    : backend_(backend),
      weights_(weights),
      finished_(finished),
      stages_per_layer_(std::ssize(weights.model().stages())) {
  for (const Stage& stage : weights.model().stages()) slots_.push_back(make_slot(stage, weights.form()));
  for (Slot& slot : slots_) start(slot, 0);
}

ReadAhead::~ReadAhead() {
  if (std::uncaught_exceptions() > 0) weights_.store().files().cancel();  // a reader may be waiting for a download
}

Index ReadAhead::host_bytes(const Architecture& model, WeightForm form, bool head) {
  const auto bytes_of = [](const Stage& stage, WeightForm stored) {
    return HostStage::matrix_bytes(stage, stored) + HostStage::vector_count(stage) * size_of(DType::f32);
  };
  Index layer = 0;
  for (const Stage& stage : model.stages()) layer += bytes_of(stage, form);
  return head ? std::max(layer, bytes_of(model.head(), {form.type})) : layer;
}

ReadAhead::Slot ReadAhead::make_slot(const Stage& stage, WeightForm form) const {
  const Index replayed = finished_.layers > 0 ? HostStage::matrix_bytes(stage, {.grid = finished_.grid}) : 0;
  return {stage, form, backend_.allocate_host(DType::f32, 1, HostStage::vector_count(stage)),
          backend_.allocate_host(DType::u8, 1, std::max(HostStage::matrix_bytes(stage, form), replayed))};
}

void ReadAhead::start(Slot& slot, Index layer) {
  const bool replayed = layer < finished_.layers;
  const WeightForm form = replayed ? WeightForm{.grid = finished_.grid} : slot.form;
  slot.tensors = {slot.vectors, slot.matrix.reshaped(1, HostStage::matrix_bytes(slot.stage, form))};

  Reads reads = replayed ? Reads{[this, layer, &slot] {
    finished_.checkpoint->read_stage(layer, slot.stage, slot.tensors.packed(slot.stage, finished_.grid));
  }}
                         : weights_.matrix_reads(layer, slot.stage, slot.tensors);
  reads.emplace_back([this, layer, &slot] { weights_.read_vectors(layer, slot.stage, slot.tensors); });
  for (auto& read : reads) slot.reads.push_back(readers_.post(std::move(read)));
}

void ReadAhead::read_embedding(std::span<const Token> tokens, HostView target) {
  weights_.read_embedding(tokens, target);
}

HostStage ReadAhead::next() {
  // The head is read only when it is asked for, in the room of the layers: quantizing never needs it.
  if (current_layer() == weights_.model().layers) {
    slots_.clear();
    start(slots_.emplace_back(make_slot(weights_.model().head(), {weights_.form().type})), current_layer());
  }
  Slot& slot = slots_[taken_ % stages_per_layer_];
  for (auto& read : std::exchange(slot.reads, {})) read.get();
  return slot.tensors;
}

void ReadAhead::release() {
  const Index following = current_layer() + 1;
  if (following < weights_.model().layers) start(slots_[taken_ % stages_per_layer_], following);
  if (following > weights_.model().layers) slots_.clear();
  ++taken_;
}

std::unique_ptr<WeightFeed> open_feed(Backend& backend, const ModelWeights* weights, ReadAhead::Finished finished) {
  if (weights == nullptr) return std::make_unique<WeightFeed>();
  return std::make_unique<ReadAhead>(backend, *weights, finished);
}

}  // namespace gptq
