#include "worker/quantize.h"

#include <cmath>

#include "worker/logits.h"
#include "worker/module_errors.h"
#include "worker/stage_solver.h"

namespace gptq {
namespace {

using Downloads = std::array<std::unique_ptr<Transfer>, 2>;

class LayerLoop {
 public:
  LayerLoop(Worker worker, const QuantizeJob& job, const Placement& placement, const QuantizeLinks& links)
      : worker_(worker),
        job_(job),
        links_(links),
        meter_(links.meter),
        compute_(job.model.compute_type(worker.backend.traits(), job.form.type)),
        solver_(worker, job.model, job.recipe, meter_) {
    if (job.form.rotated) rotation_.emplace(worker.backend, job.model);
    for (std::size_t stream = 0; stream < kStreams; ++stream) {
      if (const Samples* samples = job.samples_of(stream))
        streams_[stream].emplace(worker, job.model, compute_, *samples, placement);
    }
  }

  void run() {
    start_streams();
    for (Index layer = job_.replayed.begin; layer < job_.model.layers; ++layer) {
      const PhaseMeter::Totals before = meter_.totals();
      OrderedJson modules;
      stages_ = job_.model.stages(layer);
      for (std::size_t stage = 0; stage < stages_.size(); ++stage) {
        layer < job_.replayed.end ? replay(layer, stage) : quantize(layer, stage, modules);
      }
      links_.sink.finish_layer(layer, modules.is_null() ? modules : report_since(before, {{"modules", modules}}));
      if (layer + 1 < job_.model.layers) links_.waypoints.reach(layer + 1, streams_);
      meter_.charge(kSpill);
    }
    finish_ends();
  }

 private:
  void quantize(Index layer, std::size_t index, OrderedJson& modules) {
    const double start = meter_.total();
    const WeightForm form = job_.form.at(layer, index);
    IncomingStage incoming = receive(stages_[index]);
    if (job_.recipe.calibrates) solver_.calibrate(stream(kCalibration), stages_[index], incoming.vectors());
    DeviceStage source = incoming.take();
    meter_.charge(kLoad);

    if (const DeviceMatrix pull = run_original(source, job_.recipe.follows_in(source.stage)); !pull.empty())
      solver_.follow(source, pull, !form.grid);
    const DeviceStage result = solver_.solve(source, form);
    const float damping = solver_.finish(index + 1 < stages_.size() ? &stages_[index + 1] : nullptr);
    const Downloads downloads = spill(result);
    const auto errors = measure_errors(worker_, std::exchange(source, {}), result,
                                       job_.recipe.calibrates ? &stream(kHeldOut) : nullptr);
    meter_.charge(kErrors);
    run_quantized(layer, index, result);
    describe(result, errors, damping, meter_.total() - start, modules);
  }

  void replay(Index layer, std::size_t index) {
    run_original(receive(stages_[index]).take(), false);
    const DeviceStage result =
        IncomingStage(worker_, links_.finished, stages_[index], job_.form.at(layer, index)).take();
    meter_.charge(kLoad);
    run_quantized(layer, index, result);
  }

  void start_streams() {
    for (auto& states : streams_) {
      if (states && job_.replayed.begin == 0) states->embed(job_.form.type, links_.source, rotation_);
    }
    if (job_.replayed.begin > 0) links_.waypoints.restore(job_.replayed.begin, streams_);
    meter_.charge(kLoad);
  }

  IncomingStage receive(const Stage& stage) {
    IncomingStage incoming(worker_, links_.source, stage, {job_.form.type}, rotation_);
    meter_.charge(kLoad);
    return incoming;
  }

  /// With `pulls`, returns how far the quantized model has drifted from it, as in HiddenStates::pull.
  DeviceMatrix run_original(const DeviceStage& source, bool pulls) {
    if (!job_.recipe.calibrates) return {};
    const StageWeights weights = unpack(worker_.backend, source, compute_);
    stream(kHeldOutInOriginal).run(source.stage, weights);
    meter_.charge(kQuality);
    if (!job_.recipe.follows) return {};
    DeviceMatrix pull =
        pulls
            ? stream(kCalibration).pull(source.stage, weights, stream(kCalibrationInOriginal), job_.recipe.sink_weight)
            : DeviceMatrix{};
    stream(kCalibrationInOriginal).run(source.stage, weights);
    meter_.charge(kFollow);
    return pull;
  }

  void run_quantized(Index layer, std::size_t index, const DeviceStage& result) {
    if (!job_.recipe.calibrates) return;
    const StageWeights weights = unpack(worker_.backend, result, compute_);
    if (is_needed_later(layer, index)) stream(kCalibration).run(result.stage, weights);
    meter_.charge(kForward);
    stream(kHeldOut).run(result.stage, weights);
    meter_.charge(kQuality);
  }

  Downloads spill(const DeviceStage& result) {
    if (!worker_.ranks.is_root()) return {};
    const HostStage room = links_.sink.room_for(result.stage, result.form);
    if (room.block.empty()) return {};
    Downloads downloads{worker_.backend.download(result.vectors, room.vectors),
                        worker_.backend.download(result.matrix(), room.matrix())};
    meter_.charge(kSpill);
    return downloads;
  }

  void finish_ends() {
    const PhaseMeter::Totals before = meter_.totals();
    OrderedJson report = OrderedJson::object();
    if (job_.recipe.calibrates && job_.scores) report["quality"] = finish_head();
    for (const Stage& embedding : rotation_ ? job_.model.embeddings() : std::vector<Stage>{}) spill(rotated(embedding));
    links_.sink.finish_layer(job_.model.layers, report_since(before, report));
  }

  /// A rotated model's head is its own, and stays in floats, so it can make up for some of the last states' error.
  OrderedJson finish_head() {
    for (auto& states : streams_) {
      if (states) states->drop_branches();
    }
    if (!refits_head()) streams_[kCalibration].reset();
    DeviceStage head = receive(job_.model.head()).take();
    const StageWeights original = unpack(worker_.backend, head, compute_);
    StageWeights refitted = original;
    if (refits_head()) {
      solver_.calibrate(stream(kCalibration), head.stage, head.vectors);
      solver_.follow(
          head,
          stream(kCalibration).pull(head.stage, original, stream(kCalibrationInOriginal), job_.recipe.sink_weight),
          true);
      solver_.finish(nullptr);
      refitted = unpack(worker_.backend, head, compute_);
    }
    if (rotation_) spill(head);
    head = {};

    Logits logits(worker_.backend, job_.model, stream(kHeldOut), refitted);
    Logits wanted(worker_.backend, job_.model, stream(kHeldOutInOriginal), original);
    OrderedJson quality = summarize(job_.model, sum_over_ranks(worker_, score_chunks(worker_.backend, logits, &wanted)),
                                    job_.held_out, true);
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

  /// A stage's time is shared among its linears by their size.
  void describe(const DeviceStage& result, const std::vector<ModuleError>& errors, float damping, double seconds,
                OrderedJson& modules) {
    const Stage& stage = result.stage;
    const bool counts = stage.is_expert() && job_.recipe.calibrates;
    const double tokens =
        counts ? worker_.sum({static_cast<double>(stream(kCalibration).tokens_sent_to(stage.expert))})[0] : 0;
    for (std::size_t i = 0; i < errors.size(); ++i) {
      modules.push_back({{"name", stage.linears[i].name},
                         {"bits", result.form.grid ? OrderedJson(result.form.grid->bits) : OrderedJson()},
                         {"error", errors[i].rounded},
                         {"plain_rounding_error", errors[i].plain},
                         {"damping", std::round(damping * 1e9) / 1e9},
                         {"seconds", seconds * static_cast<double>(stage.linears[i].outputs) /
                                         static_cast<double>(stage.outputs())}});
      if (counts) modules.back()["tokens"] = static_cast<Index>(tokens);
    }
  }

  [[nodiscard]] OrderedJson report_since(const PhaseMeter::Totals& before, OrderedJson report) const {
    double seconds = 0;
    for (std::size_t phase = 0; phase < kPhases; ++phase) {
      report["phases"][kPhaseNames[phase]] = meter_.totals()[phase] - before[phase];
      seconds += meter_.totals()[phase] - before[phase];
    }
    report["seconds"] = seconds;
    return report;
  }

  [[nodiscard]] bool refits_head() const { return job_.recipe.follows && rotation_; }

  [[nodiscard]] bool is_needed_later(Index layer, std::size_t index) const {
    const auto reads_it = [&](const Stage& later) { return later.source == stages_[index].target; };
    return layer + 1 < job_.model.layers || job_.recipe.follows ||
           std::ranges::any_of(std::span(stages_).subspan(index + 1), reads_it);
  }

  HiddenStates& stream(Stream which) { return streams_[which].value(); }

  Worker worker_;
  const QuantizeJob& job_;
  const QuantizeLinks& links_;
  PhaseMeter& meter_;
  std::vector<Stage> stages_;
  DType compute_;
  std::optional<Rotation> rotation_;
  Streams streams_;
  StageSolver solver_;
};

}  // namespace

void quantize_layers(Worker worker, const QuantizeJob& job, const Placement& placement, const QuantizeLinks& links) {
  LayerLoop(worker, job, placement, links).run();
}

}  // namespace gptq
