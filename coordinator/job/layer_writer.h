#pragma once

#include "coordinator/cli/progress.h"
#include "coordinator/job/background.h"
#include "coordinator/job/layer_buffer.h"
#include "storage/checkpoint/checkpoint.h"
#include "storage/export/model_writer.h"
#include "worker/quantize/layer_loop.h"

namespace gptq {

/// Passes the checkpoint's layers to the writer, up to the first that is missing or damaged, and returns their reports.
std::vector<OrderedJson> restore_layers(const Checkpoint& checkpoint, const Architecture& model,
                                        const QuantizationLayout& layout, ModelWriter& writer);

/// The root's sink. One layer is written to the checkpoint and to the model's shards while the next is quantized.
class LayerWriter final : public LayerSink {
 public:
  /// Each new layer's report is added to `reports`, by the time that `drain` returns.
  LayerWriter(Backend& backend, const QuantizeJob& job, const Checkpoint& checkpoint, ModelWriter& writer,
              std::vector<OrderedJson>& reports);

  /// The most host memory that it holds while the layers are quantized, and for the embeddings and the head.
  static Index layer_bytes(const Architecture& model, const QuantizationLayout& layout);
  static Index end_bytes(const Architecture& model, const QuantizationLayout& layout);

  HostStage room_for(const Stage& stage, WeightLayout layout) override;
  void finish_layer(Index layer, const OrderedJson& report) override;

  /// Waits until every layer is on the disk.
  void drain();

 private:
  void inspect(Index layer, const OrderedJson& report) const;
  void show_progress(Index layer);

  Backend& backend_;
  const QuantizeJob& job_;
  const Checkpoint& checkpoint_;
  ModelWriter& writer_;
  std::vector<OrderedJson>& reports_;
  std::optional<Progress> progress_;
  struct Layer {
    LayerBuffer buffer;
    std::vector<HostStage> stages;
  };
  Layer filling_;
  Layer leaving_;
  std::future<void> writing_;
  Background disk_{1};
};

}  // namespace gptq
