#pragma once

#include "coordinator/job/background.h"
#include "coordinator/job/layer_buffer.h"
#include "storage/tensors/model_weights.h"
#include "worker/activations/weight_feed.h"

namespace gptq {

/// The root's feed. It has one slot for each stage of a layer: as soon as a stage has gone to the device, the next
/// layer's is read into its place. So reading stays a whole layer ahead, in the memory of one layer.
class ReadAhead final : public WeightFeed {
 public:
  /// Where the layers come from.
  struct Origin {
    QuantizationLayout layout;
    Range layers;
    std::function<Reads(const HostStage& target)> reads;
    std::optional<Stage> head;  ///< The head to read, if not the model's usual one.
  };

  ReadAhead(Backend& backend, const ModelWeights& weights, Origin origin);
  ~ReadAhead() override;

  /// The host memory of a feed that is used up to its last layer, or with `head` to its end.
  static Index host_bytes(const Architecture& model, const QuantizationLayout& layout, bool head);

  void read_rows(const Stage& embedding, std::span<const Token> rows, HostView target) override {
    weights_.read_rows(embedding, rows, target);
  }
  void read_vectors(const Stage& stage, HostView target) override { weights_.read_vectors(stage, target); }
  const HostStage* next() override;
  void release() override;

 private:
  struct Slot {
    HostStage tensors;
    std::vector<std::future<void>> reads;
  };

  void begin_layer();
  void start(const HostStage& tensors);

  Backend& backend_;
  const ModelWeights& weights_;
  Origin origin_;
  Index layer_;
  std::size_t stage_count_ = 0;  // in that layer
  std::size_t stage_ = 0;
  std::vector<Stage> next_layer_;
  LayerBuffer buffer_;
  std::map<std::size_t, Slot> slots_;  // by Stage::index
  Background readers_{4};              // a parallel file system needs several requests in flight
};

/// Reads ahead on the root, which alone has `weights`. Elsewhere it is the feed that gives nothing.
std::unique_ptr<WeightFeed> open_feed(Backend& backend, const ModelWeights* weights, Index first_layer = 0,
                                      std::optional<Stage> head = {});

}  // namespace gptq
