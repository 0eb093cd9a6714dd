#include "coordinator/job/layer_writer.h"

#include <spdlog/spdlog.h>

#include <cmath>

#include "coordinator/job/source_identity.h"
#include "kernels/core/host_math.h"

namespace gptq {

std::vector<OrderedJson> restore_layers(const Checkpoint& checkpoint, const Architecture& model,
                                        const QuantizationLayout& layout, ModelWriter& writer) {
  std::vector<OrderedJson> reports;
  for (Index layer = 0; layer <= model.layers; ++layer) {
    std::vector<HostStage> stages;
    for (const Stage& stage : layout.stages(model, layer)) stages.push_back(host_stage(stage, layout.of(stage)));
    const auto report = checkpoint.read_layer(layer, stages);
    if (!report) break;
    require_same_layer(writer.source(), layer, report->value("source", OrderedJson()), checkpoint.output());
    writer.write_layer(layer, stages);
    reports.push_back(*report);
  }
  return reports;
}

LayerWriter::LayerWriter(Backend& backend, const QuantizeJob& job, const Checkpoint& checkpoint, ModelWriter& writer,
                         std::vector<OrderedJson>& reports)
    : backend_(backend), job_(job), checkpoint_(checkpoint), writer_(writer), reports_(reports) {
  if (job.replayed.begin < job.model.layers) {
    for (Layer* layer : {&filling_, &leaving_}) layer->buffer = LayerBuffer(backend, job.model, job.layout);
  }
  progress_.emplace(job.replayed.size() > 0 ? "Replaying" : "Quantizing");
}

Index LayerWriter::layer_bytes(const Architecture& model, const QuantizationLayout& layout) {
  return 2 * LayerBuffer::bytes(model, layout);
}

Index LayerWriter::end_bytes(const Architecture& model, const QuantizationLayout& layout) {
  Index bytes = 0;
  for (const Stage& stage : layout.stages(model, model.layers)) bytes += matrix_bytes(stage, {layout.type});
  return bytes;
}

HostStage LayerWriter::room_for(const Stage& stage, WeightLayout layout) {
  std::vector<HostStage>& stages = filling_.stages;
  if (stage.layer == job_.model.layers) return stages.emplace_back(HostStage::allocate(backend_, stage, layout));
  stages.resize(std::max(stages.size(), stage.index + 1));
  return stages[stage.index] = filling_.buffer.slot_for(stage, layout);
}

void LayerWriter::finish_layer(Index layer, const OrderedJson& report) {
  if (!report.is_null()) {
    inspect(layer, report);
    drain();
    std::swap(filling_, leaving_);
    filling_.stages.clear();
    writing_ = disk_.post([this, layer, report] {
      OrderedJson& kept = reports_.emplace_back(report);
      if (auto source = layer_identity(writer_.source(), layer); !source.is_null()) kept["source"] = std::move(source);
      checkpoint_.write_layer(layer, leaving_.stages, kept);
      writer_.write_layer(layer, leaving_.stages);
    });
  }
  if (layer + 1 == job_.model.layers) filling_ = {};  // the embeddings and the head need its memory
  if (layer < job_.model.layers) show_progress(layer);
}

void LayerWriter::drain() {
  if (writing_.valid()) writing_.get();
}

void LayerWriter::show_progress(Index layer) {
  const Range part = layer < job_.replayed.end ? job_.replayed : Range{job_.replayed.end, job_.model.layers};
  progress_.value().update(static_cast<double>(layer + 1 - part.begin) / static_cast<double>(part.size()),
                           fmt::format("layer {} of {}", layer + 1, job_.model.layers));
  if (layer + 1 == job_.replayed.end) progress_.emplace("Quantizing");
}

// Throws rather than let a scale that is not finite reach the disk.
void LayerWriter::inspect(Index layer, const OrderedJson& report) const {
  const std::string prefix = job_.model.prefix(layer);
  for (const HostStage& tensors : filling_.stages) {
    if (!tensors.layout.grid) continue;
    for (const Linear& linear : tensors.stage.linears) {
      const HostView scales = tensors.packed().scales.col_block(tensors.stage.outputs_of(linear));
      for (Index group = 0; group < scales.rows; ++group) {
        if (all_finite(scales.row_block({group, group + 1}))) continue;
        throw InputError("{}{} has weights so large that their scale does not fit float16", prefix, linear.name);
      }
    }
  }
  for (const OrderedJson& module : report.value("modules", OrderedJson::array())) {
    const std::string name = prefix + module["name"].get<std::string>();
    const double damping = module["damping"];
    if (damping > 2 * job_.recipe.conditioning.damping) spdlog::warn("{} needed a damping of {}", name, damping);
    if (module["bits"].is_null()) continue;
    spdlog::info("{:<40} {} bits {:7.2f} s   error {:5.2f}%, plain rounding {:5.2f}%{}", name,
                 module["bits"].get<int>(), module["seconds"].get<double>(), 100 * module["error"].get<double>(),
                 100 * module["plain_rounding_error"].get<double>(),
                 module.contains("tokens") ? fmt::format(", {} tokens", module["tokens"].get<Index>()) : "");
  }
}

}  // namespace gptq
