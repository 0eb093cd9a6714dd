#pragma once

#include "coordinator/background.h"
#include "storage/output/checkpoint.h"
#include "storage/weights/model_weights.h"
#include "worker/weight_feed.h"

namespace gptq {

/// The root's feed. It has one slot for each stage of a layer: as soon as a stage has gone to the device, the next
/// layer's is read into its place. So reading stays a whole layer ahead, in the memory of one layer.
class ReadAhead final : public WeightFeed {
 public:
  /// Layers that are given packed, from a checkpoint.
  struct Finished {
    const Checkpoint* checkpoint;
    Index layers;
    Grid grid;
  };

  ReadAhead(Backend& backend, const ModelWeights& weights, Finished finished = {});
  ~ReadAhead() override;

  /// For a feed that is used up to its last layer, or with `head` to its end.
  static Index host_bytes(const Architecture& model, WeightForm form, bool head);

  void read_embedding(std::span<const Token> tokens, HostView target) override;
  HostStage next() override;
  void release() override;

 private:
  struct Slot {
    Stage stage;
    WeightForm form;
    HostMatrix vectors;
    HostMatrix matrix;
    HostStage tensors;
    std::vector<std::future<void>> reads;
  };

  [[nodiscard]] Slot make_slot(const Stage& stage, WeightForm form) const;
  void start(Slot& slot, Index layer);
  [[nodiscard]] Index current_layer() const { return taken_ / stages_per_layer_; }

  Backend& backend_;
  const ModelWeights& weights_;
  Finished finished_;
  Index stages_per_layer_;
  Index taken_ = 0;
  std::vector<Slot> slots_;
  Background readers_{4};  // a parallel file system needs several requests in flight
};

/// Reads ahead on the root, which alone has `weights`. Elsewhere it is the feed that gives nothing.
std::unique_ptr<WeightFeed> open_feed(Backend& backend, const ModelWeights* weights, ReadAhead::Finished finished = {});

}  // namespace gptq
