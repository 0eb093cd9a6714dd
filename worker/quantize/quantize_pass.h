#pragma once

#include "worker/quantize/layer_loop.h"
#include "worker/quantize/layer_report.h"
#include "worker/quantize/stage_solver.h"

namespace gptq {

/// What a rank holds while it goes through a model, and the operations that the layer loop is written in. All of them
/// are collective.
class QuantizePass {
 public:
  /// In the order of QuantizeJob::streams.
  enum Stream : std::uint8_t { kCalibration, kCalibrationInOriginal, kHeldOut, kHeldOutInOriginal };
  using Downloads = std::array<std::unique_ptr<Transfer>, 2>;

  /// Leaves the streams at the input of the job's first replayed layer.
  QuantizePass(Worker rank, const QuantizeJob& whole_job, const Placement& placement, const QuantizeLinks& outside);

  /// Starts to receive the original model's next stage, which must be `stage`.
  IncomingStage receive(const Stage& stage);
  /// Waits until the whole stage is on the device.
  DeviceStage take(IncomingStage& incoming);
  /// Sums the Hessian, and whatever else the solver `by` needs, over the calibration samples.
  void calibrate(StageSolver& by, IncomingStage& incoming);

  /// Takes the streams of the original model through a stage.
  void run_original(const DeviceStage& source);
  /// Takes the streams of the quantized model through a stage.
  void run_quantized(const DeviceStage& result);
  /// Sends a solved stage to the disk, measures its error for the report, and runs it.
  void accept(DeviceStage source, const DeviceStage& result, LayerReport::Outcome outcome, LayerReport& report);
  /// Starts to copy a stage to the root's sink.
  Downloads write(const DeviceStage& result);
  /// After a layer's last stage. `report` is null if the layer was only replayed. A job may be stopped here.
  void finish_layer(Index layer, LayerReport* report);

  HiddenStates& stream(Stream which) { return streams[which].value(); }

  Worker worker;
  const QuantizeJob& job;
  const QuantizeLinks& links;
  PhaseMeter& meter;
  DType compute;
  std::optional<Rotation> rotation;
  Streams streams;
  Float16Range range;
  StageSolver solver;

 private:
  [[nodiscard]] bool is_needed_later(const Stage& stage) const;
};

/// How many experts of a model the ranks solve side by side. 1 means that they share the work on each.
Index experts_together(const Architecture& model, int ranks);
/// Quantizes up to that many experts, each on one rank. Each of `experts` is one expert's stages.
void quantize_side_by_side(QuantizePass& pass, std::span<const std::span<const Stage>> experts, LayerReport& report);

/// After the last layer: the closing quality figures, and the head and the embeddings if they are rewritten.
void finish_ends(QuantizePass& pass);

}  // namespace gptq
