#pragma once

#include "worker/hidden_states.h"
#include "worker/phases.h"

namespace gptq {

struct QuantizeJob {
  Architecture model;
  DType stored = DType::f32;
  Grid grid;
  Samples samples;
  Index finished_layers = 0;  ///< The feed gives these packed, and they are only run.
};

/// Where the root's results go. This base class drops them, which is right for the other ranks and for a rehearsal.
class LayerSink {
 public:
  virtual ~LayerSink() = default;

  /// Room for one stage of the layer in progress.
  virtual HostPackedView room_for(std::size_t /*stage*/, float /*damping*/) { return {}; }
  /// After a layer's last stage, whether it was quantized or only run.
  virtual void finish_layer(Index /*layer*/) {}
};

/// Collective: one pass through the model, in which each stage is calibrated on what the quantized stages before it
/// produce.
void quantize_layers(Worker worker, const QuantizeJob& job, const Placement& placement, WeightFeed& feed,
                     LayerSink& sink, PhaseMeter& meter);

}  // namespace gptq
