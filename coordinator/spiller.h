#pragma once

#include "coordinator/background.h"
#include "coordinator/progress.h"
#include "storage/output/model_writer.h"
#include "worker/quantize.h"

namespace gptq {

/// The root's sink. One layer is written to the checkpoint and to the model's shards while the next is quantized.
class Spiller final : public LayerSink {
 public:
  Spiller(Backend& backend, const Architecture& model, Grid grid, const Checkpoint& checkpoint, ModelWriter& writer);

  /// The bytes of one layer's codes and scales. It holds two.
  static Index layer_bytes(const Architecture& model, Grid grid);

  /// Passes the checkpoint's layers to the writer, up to the first that is missing or damaged, and counts them.
  Index restore();

  HostPackedView room_for(std::size_t stage, float damping) override;
  void finish_layer(Index layer) override;

  /// Waits until every layer is on the disk.
  void drain();

 private:
  /// Throws rather than let a scale that is not finite reach the disk.
  void inspect(Index layer) const;

  const Architecture& model_;
  std::vector<Stage> stages_;
  const Checkpoint& checkpoint_;
  ModelWriter& writer_;
  Index restored_ = 0;
  std::optional<Progress> progress_;
  QuantizedLayer filling_;
  QuantizedLayer leaving_;
  std::future<void> writing_;
  Background disk_{1};
};

}  // namespace gptq
