#pragma once

#include <span>

#include "model/description/stage_tensors.h"
#include "model/forward/attention.h"
#include "model/forward/float16_range.h"
#include "model/forward/recurrent.h"
#include "model/forward/routing.h"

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

/// What a stage remembers of earlier tokens. Only the part for its own kind of mixer is used.
struct MixerCache {
  KvCache attention;
  RecurrentCache recurrent;
};

/// The forward pass of every architecture, one stage on one chunk of tokens at a time.
/// The residual stream and logits are f32; everything between stages has the compute type.
class Forward {
 public:
  /// For sequences of up to `longest` tokens. `model` must outlive it. `precision` is the linears'.
  Forward(Backend& backend, const Architecture& model, DType compute, Index longest,
          Precision precision = Precision::tf32);

  [[nodiscard]] DType compute_type() const { return compute_; }
  [[nodiscard]] Precision precision() const { return precision_; }
  [[nodiscard]] MixerCache make_cache(const Stage& stage, Index sequences, Index capacity) const;

  /// From now on, `range` is shown what the layers compute.
  void watch_range(Float16Range* range) { range_ = range; }

  /// The stage's input from `source`, before any rounding. `normed` receives the memory, if any is needed.
  DeviceView input(const Stage& stage, const StageWeights& weights, DeviceView source, DeviceMatrix& normed) const;

  /// What its linears see of that input. `room` is used if it is not empty, and may hold `x` itself.
  DeviceView rounded(const Stage& stage, const StageWeights& weights, DeviceView x, DeviceMatrix& room) const;

  /// Runs any stage but a router. Without a cache, `runs` are whole sequences. With one, they are a single run that
  /// continues it. `source` and `target` are whole rows of the stage's buffers, except that an expert's last stage
  /// assigns its product to the target.
  void run(const Stage& stage, const StageWeights& weights, std::span<const Run> runs, DeviceView source,
           DeviceView target, MixerCache* cache = nullptr) const;
  /// Runs a router: adds the rows of `source` to `routing`, and leaves the experts' input in `target`.
  void route(const Stage& stage, const StageWeights& weights, DeviceView source, DeviceView target,
             Routing& routing) const;
  /// Whether a mixture's result waits in Experts::sum_columns after this stage, until `join_experts`.
  [[nodiscard]] static bool must_join_experts(const Stage& stage) {
    return stage.is_expert() && stage.part(kStreamShares).size() + stage.part(kBottleneckOut).size() > 0;
  }
  void join_experts(const Stage& stage, const StageWeights& weights, DeviceView residual) const;

 private:
  void note(DeviceView values) const {
    if (range_ != nullptr) range_->note(values);
  }
  void multiply(const Stage& stage, const StageWeights& weights, DeviceView x, DeviceView product, Update update) const;
  void close(const Stage& stage, const StageWeights& weights, DeviceView x, DeviceView rows) const;
  /// The f32 product of the stage's float linears, if it has any.
  [[nodiscard]] DeviceMatrix multiply_floats(const Stage& stage, DeviceView vectors, DeviceView x) const;
  void activate(const Stage& stage, DeviceView product, DeviceView source, DeviceView target) const;

  Backend& backend_;
  const Architecture& model_;
  DType compute_;
  Precision precision_;
  AttentionPass attention_;
  RecurrentPass recurrent_;
  Float16Range* range_ = nullptr;
};

}  // namespace gptq
