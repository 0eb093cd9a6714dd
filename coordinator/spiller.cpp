#include "coordinator/spiller.h"

#include <spdlog/spdlog.h>

#include "kernels/error.h"
#include "kernels/factor.h"
#include "kernels/host_math.h"

namespace gptq {

Spiller::Spiller(Backend& backend, const Architecture& model, Grid grid, const Checkpoint& checkpoint,
                 ModelWriter& writer)
    : model_(model), stages_(model.stages()), checkpoint_(checkpoint), writer_(writer) {
  for (QuantizedLayer* layer : {&filling_, &leaving_}) {
    for (const Stage& stage : stages_)
      layer->stages.push_back(backend.allocate_host_packed(grid, stage.inputs, stage.outputs()));
    layer->damping.resize(stages_.size());
  }
}

Index Spiller::layer_bytes(const Architecture& model, Grid grid) {
  Index bytes = 0;
  for (const Stage& stage : model.stages()) bytes += HostStage::matrix_bytes(stage, {.grid = grid});
  return bytes;
}

Index Spiller::restore() {
  for (; restored_ < model_.layers && checkpoint_.read_layer(restored_, stages_, filling_); ++restored_)
    writer_.write_layer(restored_, filling_);
  progress_.emplace(restored_ > 0 ? "Replaying" : "Quantizing");
  return restored_;
}

HostPackedView Spiller::room_for(std::size_t stage, float damping) {
  filling_.damping[stage] = damping;
  return filling_.stages[stage].view();
}

void Spiller::finish_layer(Index layer) {
  if (layer >= restored_) {
    inspect(layer);
    drain();
    std::swap(filling_, leaving_);
    writing_ = disk_.post([this, layer] {
      checkpoint_.write_layer(layer, stages_, leaving_);
      writer_.write_layer(layer, leaving_);
    });
  }
  const Range part = layer < restored_ ? Range{0, restored_} : Range{restored_, model_.layers};
  progress_.value().update(static_cast<double>(layer + 1 - part.begin) / static_cast<double>(part.size()),
                           fmt::format("layer {} of {}", layer + 1, model_.layers));
  if (layer + 1 == restored_) progress_.emplace("Quantizing");
}

void Spiller::drain() {
  if (writing_.valid()) writing_.get();
}

void Spiller::inspect(Index layer) const {
  for (std::size_t i = 0; i < stages_.size(); ++i) {
    for (const Linear& linear : stages_[i].linears) {
      const std::string module = model_.prefix(layer) + linear.name;
      const HostView scales = filling_.stages[i].scales.col_block(stages_[i].outputs_of(linear));
      for (Index group = 0; group < scales.rows; ++group) {
        if (all_finite(scales.row_block({group, group + 1}))) continue;
        throw InputError("{} has weights so large that their scale does not fit float16", module);
      }
      if (filling_.damping[i] != kDefaultDamping)
        spdlog::warn("{} needed a damping of {}", module, filling_.damping[i]);
    }
  }
}

}  // namespace gptq
