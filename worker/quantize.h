#pragma once

#include "worker/hidden_states.h"
#include "worker/phases.h"
#include "worker/recipe.h"

namespace gptq {

/// The samples that go through the model, and whether through the quantized one or the original.
enum Stream : std::uint8_t { kCalibration, kCalibrationInOriginal, kHeldOut, kHeldOutInOriginal, kStreams };

using Streams = std::array<std::optional<HiddenStates>, kStreams>;

struct QuantizeJob {
  Architecture model;
  ModelForm form;  ///< Of the result.
  Recipe recipe;
  Samples samples;
  Samples held_out;    ///< For measuring only.
  Range replayed;      ///< Layers that are done, and are only run. The streams start at the first of them.
  bool scores = true;  ///< The held-out samples, at the end. That needs the head in memory.

  /// Null if the recipe has no such stream.
  [[nodiscard]] const Samples* samples_of(std::size_t stream) const {
    if (!recipe.calibrates || (stream == kCalibrationInOriginal && !recipe.follows)) return nullptr;
    return stream < kHeldOut ? &samples : &held_out;
  }
};

/// Small experts are dealt out, one for each rank, which then solves it with no word to the others. Larger ones would
/// take too much memory so, and are worth sharing like any stage.
StreamShape stream_shape(const Architecture& model, int ranks);

/// Where the root's results go. This base class drops them, which is right for the other ranks and for a rehearsal.
/// `model.layers` stands for the ends of the model, as in ModelForm::stages.
class LayerSink {
 public:
  virtual ~LayerSink() = default;

  /// Room for a stage of the layer in progress.
  virtual HostStage room_for(std::size_t /*index*/, const Stage& stage, WeightForm form) { return {stage, form}; }
  /// After a layer's last stage. `report` is null if it was only run.
  virtual void finish_layer(Index /*layer*/, const OrderedJson& /*report*/) {}
};

/// What all ranks do together between layers. This base class does nothing.
class Waypoints {
 public:
  virtual ~Waypoints() = default;

  /// Gives the streams what they held on reaching a layer in an earlier run.
  virtual void restore(Index /*layer*/, Streams& /*streams*/) {}
  /// The streams are about to enter a layer. It may throw, on all ranks, to stop the job.
  virtual void reach(Index /*layer*/, Streams& /*streams*/) {}
};

struct QuantizeLinks {
  WeightFeed& source;    ///< From the first replayed layer on.
  WeightFeed& finished;  ///< The replayed layers, quantized.
  LayerSink& sink;
  Waypoints& waypoints;
  PhaseMeter& meter;
};

/// Collective: one pass through the model, in which each stage is calibrated on what the quantized stages before it
/// produce.
void quantize_layers(Worker worker, const QuantizeJob& job, const Placement& placement, const QuantizeLinks& links);

}  // namespace gptq
