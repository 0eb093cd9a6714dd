#pragma once

#include "worker/activations/streams.h"
#include "worker/quantize/recipe.h"
#include "worker/ranks/phases.h"

namespace gptq {

struct QuantizeJob {
  Architecture model;
  QuantizationLayout layout;  ///< How the result is stored.
  Recipe recipe;
  Samples samples;
  Samples held_out;  ///< Samples that are only measured on, and never calibrated on.
  /// For each held-out sample, how many of its first positions calibration sees too. Empty if too little remains for a
  /// quality figure.
  std::vector<Index> seen_positions;
  Range replayed;      ///< Layers that are done, and are only run. The streams start at the first of them.
  bool scores = true;  ///< Whether to score the held-out samples at the end, which needs the head in memory.

  /// The calibration samples and the held-out ones, each through the quantized model and through the original. They
  /// refer to this job.
  [[nodiscard]] StreamSpecs streams(int ranks) const;
  /// The job on only these layers, for a rehearsal.
  [[nodiscard]] QuantizeJob with_layers(std::span<const Index> layers) const;
};

/// Where the root's results go. This base class drops them, which is right for the other ranks and for a rehearsal.
/// `model.layers` stands for the ends of the model, as in QuantizationLayout::stages.
class LayerSink {
 public:
  virtual ~LayerSink() = default;

  /// Room for a stage of the layer in progress.
  virtual HostStage room_for(const Stage& stage, WeightLayout layout) { return {stage, layout}; }
  /// After a layer's last stage. `report` is null if it was only run.
  virtual void finish_layer(Index /*layer*/, const OrderedJson& /*report*/) {}
};

struct QuantizeLinks {
  WeightFeed& source;    ///< The original model, from the first replayed layer on.
  WeightFeed& finished;  ///< The replayed layers, quantized.
  LayerSink& sink;
  ActivationCheckpoints& activation_checkpoints;
  PhaseMeter& meter;
};

/// Collective: one pass through the model, in which each stage is calibrated on what the quantized stages before it
/// produce.
void quantize_layers(Worker worker, const QuantizeJob& job, const Placement& placement, const QuantizeLinks& links);

}  // namespace gptq
