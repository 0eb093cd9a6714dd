#pragma once

#include <span>

#include "model/description/stage_tensors.h"
#include "model/forward/attention.h"
#include "model/forward/float16_range.h"

namespace gptq {

/// How a stage's inputs are rounded. Their channel scales are among the stage's vectors.
struct RoundedInputs {
  InputGrid grid;
  DeviceMatrix levels;  ///< The stored scale and zero point, as in Packed::input_levels.
};

/// A stage's weights, ready to run.
struct StageWeights {
  DeviceMatrix vectors;  ///< The stage's small tensors, as one f32 row.
  RoundedInputs inputs;
  DeviceMatrix matrix;  ///< [inputs, outputs], in the compute type. Empty if the weights are kept as stored.
  ThinProduct stored;   ///< The weights as they are stored, as their side of a product.
  DeviceMatrix block;   ///< The memory that `stored` refers to.
};

/// Unpacks a stage to floats, for running many tokens at a time.
StageWeights unpack(Backend& backend, const DeviceStage& tensors, DType compute);
/// Prepares a stage for running a few tokens at a time, in f32. The weights take no more room than in their files.
StageWeights keep_as_stored(Backend& backend, const DeviceStage& tensors);

/// The forward pass of every architecture, one stage on one chunk of tokens at a time.
/// The residual stream and logits are f32; everything between stages has the compute type.
class Forward {
 public:
  /// For sequences of up to `longest` tokens. `model` must outlive it. `precision` is the linears'.
  Forward(Backend& backend, const Architecture& model, DType compute, Index longest,
          Precision precision = Precision::tf32);

  [[nodiscard]] DType compute_type() const { return compute_; }
  [[nodiscard]] Precision precision() const { return precision_; }
  [[nodiscard]] KvCache make_cache(const Stage& stage, Index sequences, Index capacity) const {
    return attention_.make_cache(stage, compute_, sequences, capacity);
  }

  /// From now on, `range` is shown what the layers compute.
  void watch_range(Float16Range* range) { range_ = range; }

  /// The stage's input from `source`, before any rounding. `normed` receives the memory, if any is needed.
  DeviceView input(const Stage& stage, const StageWeights& weights, DeviceView source, DeviceMatrix& normed) const;

  /// What its linears see of that input. `room` is used if it is not empty, and may hold `x` itself.
  DeviceView rounded(const Stage& stage, const StageWeights& weights, DeviceView x, DeviceMatrix& room) const;

  /// Runs any stage but a router. Without a cache, `runs` are whole sequences. With one, they are a single run that
  /// continues it. An expert's last stage assigns its product to the target, where others add to it.
  void run(const Stage& stage, const StageWeights& weights, std::span<const Run> runs, DeviceView source,
           DeviceView target, KvCache* cache = nullptr) const;
  /// The router's logits, one row for each row of its input x.
  [[nodiscard]] std::vector<float> router_logits(const Stage& stage, const StageWeights& weights, DeviceView x) const;

 private:
  void note(DeviceView values) const {
    if (range_ != nullptr) range_->note(values);
  }
  void multiply(const Stage& stage, const StageWeights& weights, DeviceView x, DeviceView product, Update update) const;
  void close(const Stage& stage, const StageWeights& weights, DeviceView x, DeviceView residual) const;
  void attend(const Stage& stage, DeviceView vectors, DeviceView qkv, std::span<const Run> runs, DeviceView target,
              KvCache* cache) const;

  Backend& backend_;
  const Architecture& model_;
  DType compute_;
  Precision precision_;
  AttentionPass attention_;
  Float16Range* range_ = nullptr;
};

}  // namespace gptq
