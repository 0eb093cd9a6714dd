#pragma once

#include <span>

#include "model/attention.h"
#include "model/stage_tensors.h"

namespace gptq {

/// A stage's weights, ready to run.
struct StageWeights {
  DeviceMatrix vectors;  ///< As in StageTensors.
  DeviceMatrix matrix;   ///< [inputs, outputs], in the compute type
};

StageWeights unpack(Backend& backend, const DeviceStage& tensors, DType compute);

/// The forward pass of every architecture, one stage on one chunk of tokens at a time.
/// The residual stream and logits are f32; everything between stages has the compute type.
class Forward {
 public:
  /// For sequences of up to `longest` tokens. `model` must outlive it.
  Forward(Backend& backend, const Architecture& model, DType compute, Index longest);

  [[nodiscard]] DType compute_type() const { return compute_; }
  [[nodiscard]] KvCache make_cache(Index sequences, Index capacity) const {
    return attention_.make_cache(compute_, sequences, capacity);
  }

  /// What the stage's linears see of `source`. `normed` receives the memory, if any is needed.
  DeviceView input(const Stage& stage, const StageWeights& weights, DeviceView source, DeviceMatrix& normed) const;

  /// Without a cache, `runs` are whole sequences. With one, they are a single run that continues it.
  /// A router's target gets its logits, and that of an expert's last stage its product.
  void run(const Stage& stage, const StageWeights& weights, std::span<const Run> runs, DeviceView source,
           DeviceView target, KvCache* cache = nullptr) const;

 private:
  void multiply(const Stage& stage, const StageWeights& weights, DeviceView x, DeviceView product, Update update) const;
  void close(const Stage& stage, const StageWeights& weights, DeviceView x, DeviceView residual) const;
  void attend(const Stage& stage, DeviceView vectors, DeviceView qkv, std::span<const Run> runs, DeviceView target,
              KvCache* cache) const;

  Backend& backend_;
  const Architecture& model_;
  DType compute_;
  Attention attention_;
};

}  // namespace gptq
