#include "worker/quantize.h"

#include <cmath>

#include "worker/layer_report.h"
#include "worker/logits.h"
#include "worker/stage_solver.h"

namespace gptq {
namespace {

using Downloads = std::array<std::unique_ptr<Transfer>, 2>;

/// As in QuantizeJob::streams.
enum Stream : std::uint8_t { kCalibration, kCalibrationInOriginal, kHeldOut, kHeldOutInOriginal };

/// Small experts are dealt out, one for each rank, which then solves it with no word to the others. Larger ones would
/// take too much memory so, and are worth sharing like any stage.
Index experts_together(const Architecture& model, int ranks) {
  constexpr Index kMostWeightsDealt = 512 * kMiB;
  const Index weights = model.stages().back().weights() * (model.mlp.gated ? 3 : 2);
  return ranks <= model.mlp.mixture.experts && ranks * weights <= kMostWeightsDealt ? ranks : 1;
}

class LayerLoop {
 public:
  LayerLoop(Worker worker, const QuantizeJob& job, const Placement& placement, const QuantizeLinks& links)
      : worker_(worker),
        job_(job),
        links_(links),
        meter_(links.meter),
        compute_(job.model.compute_type(worker.backend.traits(), job.form.type)),
        experts_together_(experts_together(job.model, worker.ranks.size())),
        rotation_(Rotation::of(worker.backend, job.model, job.form)),
        streams_(open_streams(worker, job.model, compute_, job.streams(worker.ranks.size()), placement)),
        range_(worker.backend),
        solver_(worker, worker.ranks, job.model, job.recipe, meter_) {}

  void run() {
    start_streams(streams_, job_.replayed.begin, links_.waypoints, job_.form.type, links_.source, rotation_);
    meter_.charge(kLoad);
    if (job_.recipe.calibrates) stream(kHeldOut).forward().watch_range(&range_);
    for (Index layer = job_.replayed.begin; layer < job_.model.layers; ++layer) {
      const bool is_done = layer < job_.replayed.end;
      stages_ = job_.model.stages(layer);
      LayerReport report(meter_);
      for (std::size_t index = 0; index < stages_.size();) {
        if (is_done) {
          replay(index++);
        } else if (experts_together_ > 1 && stages_[index].is_expert() && form_of(index).grid) {
          index = quantize_experts(index, report);
        } else {
          quantize(index++, report);
        }
      }
      if (job_.recipe.calibrates && worker_.sum({range_.was_exceeded() ? 1.0 : 0.0})[0] > 0) report.note_overflow();
      links_.sink.finish_layer(layer, is_done ? OrderedJson() : report.json());
      if (layer + 1 < job_.model.layers) links_.waypoints.reach(layer + 1, streams_);
      meter_.charge(kSpill);
    }
    finish_ends();
  }

 private:
  void quantize(std::size_t index, LayerReport& report) {
    const double start = meter_.total();
    const Stage& stage = stages_[index];
    IncomingStage incoming = receive(stage);
    if (job_.recipe.inputs.rounds()) solver_.settle_inputs(stream(kCalibration), incoming.whole(), form_of(index));
    if (job_.recipe.calibrates) solver_.sum_hessian(stream(kCalibration), stage, incoming.vectors());
    solver_.factor(stage, form_of(index));
    DeviceStage source = incoming.take();
    meter_.charge(kLoad);
    sum_pull(solver_, source);
    run_original(source);
    const DeviceStage result = solver_.solve(source, form_of(index));
    const float damping = solver_.finish(index + 1 < stages_.size() ? &stages_[index + 1] : nullptr);
    take_result(index, std::move(source), result, {.damping = damping, .seconds = meter_.total() - start}, report);
  }

  /// A batch with an expert for each rank: all open, and then all close. Returns the stage after them.
  std::size_t quantize_experts(std::size_t first, LayerReport& report) {
    const auto count = std::min<std::size_t>(experts_together_, (stages_.size() - first) / kStagesOfExpert);
    std::vector<DeviceStage> sources;
    for (std::size_t i = 0; i < count * kStagesOfExpert; ++i)
      run_original(sources.emplace_back(receive(stages_[first + i]).take()));
    for (std::size_t half = 0; half < kStagesOfExpert; ++half) {
      const double start = meter_.total();
      const WeightForm form = form_of(first + half);
      const auto source_of = [&](std::size_t owner) -> DeviceStage& { return sources[owner * kStagesOfExpert + half]; };
      const auto own = static_cast<std::size_t>(worker_.ranks.rank());
      Communicator alone;
      StageSolver solver(worker_, alone, job_.model, job_.recipe, meter_);
      for (std::size_t owner = 0; owner < count && job_.recipe.calibrates; ++owner) {
        StageSolver passing(worker_, alone, job_.model, job_.recipe, meter_);
        StageSolver& summing = owner == own ? solver : passing;
        if (job_.recipe.inputs.rounds()) summing.settle_inputs(stream(kCalibration), source_of(owner), form);
        summing.sum_hessian(stream(kCalibration), source_of(owner).stage, source_of(owner).vectors);
        sum_pull(summing, source_of(owner));
      }
      if (own < count) solver.factor(source_of(own).stage, form);
      const DeviceStage solved = own < count ? solver.solve(source_of(own), form) : DeviceStage{};
      std::vector<double> dampings(worker_.ranks.size());
      dampings[own] = solver.finish(nullptr);
      dampings = worker_.sum(dampings);
      const double seconds = (meter_.total() - start) / static_cast<double>(count);
      for (std::size_t owner = 0; owner < count; ++owner) {
        const DeviceStage result =
            owner == own ? solved : DeviceStage::allocate(worker_.backend, source_of(owner).stage, form);
        for (const DeviceView part : {DeviceView(result.vectors), result.matrix(),
                                      job_.recipe.refits ? source_of(owner).matrix() : DeviceView{}})
          worker_.ranks.broadcast_from(static_cast<int>(owner), part);
        meter_.charge(kReduce);
        take_result(first + owner * kStagesOfExpert + half, std::move(source_of(owner)), result,
                    {.damping = static_cast<float>(dampings[owner]), .seconds = seconds}, report);
      }
    }
    return first + count * kStagesOfExpert;
  }

  /// Sends a solved stage to the disk, measures it, and runs it.
  void take_result(std::size_t index, DeviceStage source, const DeviceStage& result, LayerReport::Outcome outcome,
                   LayerReport& report) {
    const double start = meter_.total();
    const Downloads downloads = spill(index, result);
    outcome.errors = measure_errors(worker_, std::exchange(source, {}), result,
                                    job_.recipe.calibrates ? &stream(kHeldOut) : nullptr);
    meter_.charge(kErrors);
    run_quantized(index, result);
    if (result.stage.is_expert() && job_.recipe.calibrates)
      outcome.tokens =
          std::llround(worker_.sum({static_cast<double>(stream(kCalibration).tokens_sent_to(result.stage.expert))})[0]);
    outcome.seconds += meter_.total() - start;
    report.add(index, result, outcome);
  }

  void replay(std::size_t index) {
    run_original(receive(stages_[index]).take());
    const DeviceStage result = IncomingStage(worker_, links_.finished, stages_[index], form_of(index)).take();
    meter_.charge(kLoad);
    run_quantized(index, result);
  }

  IncomingStage receive(const Stage& stage) {
    IncomingStage incoming(worker_, links_.source, stage, {job_.form.type}, rotation_);
    meter_.charge(kLoad);
    return incoming;
  }

  void sum_pull(StageSolver& solver, const DeviceStage& source) {
    if (job_.recipe.calibrates)
      solver.sum_pull(stream(kCalibration), job_.recipe.follows ? &stream(kCalibrationInOriginal) : nullptr, source);
  }

  void run_original(const DeviceStage& source) {
    if (!job_.recipe.calibrates) return;
    const StageWeights weights = unpack(worker_.backend, source, compute_);
    stream(kHeldOutInOriginal).run(source.stage, weights);
    meter_.charge(kQuality);
    if (job_.recipe.follows) stream(kCalibrationInOriginal).run(source.stage, weights);
    meter_.charge(kFollow);
  }

  void run_quantized(std::size_t index, const DeviceStage& result) {
    if (!job_.recipe.calibrates) return;
    const StageWeights weights = unpack(worker_.backend, result, compute_);
    if (is_needed_later(index)) stream(kCalibration).run(result.stage, weights);
    meter_.charge(kForward);
    stream(kHeldOut).run(result.stage, weights);
    meter_.charge(kQuality);
  }

  Downloads spill(std::size_t index, const DeviceStage& result) {
    if (!worker_.ranks.is_root()) return {};
    const HostStage room = links_.sink.room_for(index, result.stage, result.form);
    if (room.block.empty()) return {};
    Downloads downloads{worker_.backend.download(result.vectors, room.vectors),
                        worker_.backend.download(result.matrix(), room.matrix())};
    meter_.charge(kSpill);
    return downloads;
  }

  void finish_ends() {
    const LayerReport phases(meter_);
    const OrderedJson quality = job_.recipe.calibrates && job_.scores ? finish_head() : OrderedJson();
    const std::vector<Stage> ends = job_.form.stages(job_.model, job_.model.layers);
    for (std::size_t index = 1; index < ends.size(); ++index) spill(index, rotated(ends[index]));
    OrderedJson report = phases.json();
    report["quality"] = quality;
    links_.sink.finish_layer(job_.model.layers, report);
  }

  /// A rotated model's head is its own, and stays in floats, so it can make up for some of the last states' error.
  OrderedJson finish_head() {
    drop_branches(streams_);
    if (!refits_head()) streams_[kCalibration].reset();
    DeviceStage head = receive(job_.model.head()).take();
    const StageWeights original = unpack(worker_.backend, head, compute_);
    StageWeights refitted = original;
    if (refits_head()) {
      solver_.sum_hessian(stream(kCalibration), head.stage, head.vectors);
      solver_.factor(head.stage, head.form);
      sum_pull(solver_, head);
      solver_.follow(head, true);
      solver_.finish(nullptr);
      refitted = unpack(worker_.backend, head, compute_);
    }
    if (rotation_) spill(0, head);
    head = {};

    Logits logits(worker_.backend, job_.model, stream(kHeldOut), refitted);
    Logits wanted(worker_.backend, job_.model, stream(kHeldOutInOriginal), original);
    OrderedJson quality = score_all(worker_, logits, &wanted, job_.seen_positions).summary(true);
    quality["held_out"] = !job_.seen_positions.empty();
    quality["windows"] = job_.held_out.size();
    meter_.charge(kQuality);
    return quality;
  }

  DeviceStage rotated(const Stage& stage) {
    std::vector<float> vectors(vector_count(stage));
    std::ranges::fill(part_of(view_of(vectors), stage, kSteps).span<float>(), 1.0F);
    DeviceStage tensors{
        stage,
        {job_.form.type},
        worker_.backend.copy_of(view_of(vectors)),
        receive_rows(worker_, links_.source, stage, job_.form.type, first_tokens(stage.outputs())).as_bytes()};
    rotation_.value().apply(tensors.dense());
    meter_.charge(kLoad);
    return tensors;
  }

  [[nodiscard]] WeightForm form_of(std::size_t index) const { return job_.form.at(stages_[index].layer, index); }
  [[nodiscard]] bool refits_head() const { return job_.recipe.follows && rotation_; }

  [[nodiscard]] bool is_needed_later(std::size_t index) const {
    const auto reads_it = [&](const Stage& later) { return later.source == stages_[index].target; };
    return stages_[index].layer + 1 < job_.model.layers || job_.recipe.follows ||
           std::ranges::any_of(std::span(stages_).subspan(index + 1), reads_it);
  }

  HiddenStates& stream(Stream which) { return streams_[which].value(); }

  Worker worker_;
  const QuantizeJob& job_;
  const QuantizeLinks& links_;
  PhaseMeter& meter_;
  std::vector<Stage> stages_;
  DType compute_;
  Index experts_together_;
  std::optional<Rotation> rotation_;
  Streams streams_;
  Float16Range range_;
  StageSolver solver_;
};

}  // namespace

StreamSpecs QuantizeJob::streams(int ranks) const {
  if (!recipe.calibrates) return {};
  StreamShape measured{.experts_together = experts_together(model, ranks)};
  StreamShape calibrated = measured;
  calibrated.precision = recipe.precision;
  // The KL of rough products is lost in that of 4 bits, but not in that of 8.
  if (form.any_grid([](const Grid& grid) { return grid.bits <= 4; })) measured = calibrated;
  return {{"calibration", &samples, calibrated},
          {"calibration_original", recipe.follows ? &samples : nullptr, calibrated},
          {"held_out", &held_out, measured},
          {"held_out_original", &held_out, measured}};
}

void quantize_layers(Worker worker, const QuantizeJob& job, const Placement& placement, const QuantizeLinks& links) {
  LayerLoop(worker, job, placement, links).run();
}

}  // namespace gptq
