#include "worker/quantize/sensitivity.h"

#include "worker/inference/logits.h"
#include "worker/quantize/stage_solver.h"

namespace gptq {
namespace {

/// A stage's own loss is measured on exact inputs, so there is no drift to correct.
Recipe for_weights_alone(Recipe recipe) {
  recipe.inputs = {};
  recipe.refits = recipe.corrects_drift = false;
  return recipe;
}

class SensitivityPass {
 public:
  SensitivityPass(Worker worker, const QuantizeJob& job, const SensitivitySamples& samples, const Placement& placement,
                  const SensitivityLinks& links)
      : worker_(worker),
        job_(job),
        links_(links),
        compute_(job.model.compute_type(worker.backend.traits(), job.layout.type)),
        rotation_(Rotation::of(worker.backend, job.model, job.layout)),
        streams_(open_streams(worker, job.model, compute_, samples.streams(job.recipe), placement)),
        trial_(worker, job.model, compute_, samples.untouched, placement, {.precision = job.recipe.precision}),
        recipe_(for_weights_alone(job.recipe)),
        solver_(worker, worker.ranks, job.model, recipe_, unused_meter_),
        units_(units_of(job.model)) {}

  std::vector<double> run() {
    start_streams(streams_, links_.first_layer, links_.activation_checkpoints, job_.layout.type, links_.feed,
                  rotation_);
    for (Index layer = links_.first_layer; layer < job_.model.layers; ++layer) {
      measure_layer(layer);
      links_.after_layer();
      links_.activation_checkpoints.reach(layer + 1, streams_);
    }
    drop_branches(streams_);
    return losses();
  }

 private:
  // Before its own unit's layer a probe equals the untouched one, so it is copied from that one there.
  void measure_layer(Index layer) {
    // The layer is counted from the end, so that a rehearsal of a few layers runs every probe.
    const auto of_layer = std::ranges::equal_range(units_, layer, {}, &Unit::layer);
    const Index end = std::ssize(probes().samples()) - (units_.end() - of_layer.end());
    Index own = end - std::ssize(of_layer);
    copy_residual(untouched(), probes(), {own, end});
    const std::vector<Stage> stages = job_.model.stages(layer);
    for (const Stage& stage : stages) {
      IncomingStage incoming(worker_, links_.feed, stage, {job_.layout.type}, rotation_);
      solver_.calibrate(calibration(), nullptr, incoming, job_.layout.of(stage));
      const DeviceStage source = incoming.take();
      const DeviceStage result = solver_.solve(source, job_.layout.of(stage));
      const Stage* next = stage.index + 1 < stages.size() ? &stages[stage.index + 1] : nullptr;
      solver_.finish(next);
      const StageWeights original = unpack(worker_.backend, source, compute_);
      const StageWeights changed = unpack(worker_.backend, result, compute_);
      if (stage.is_router() || (stage.is_shared && stage.after == Then::route))
        copy_residual(untouched(), trial_, {0, worker_.ranks.size()});
      calibration().run(stage, original);
      untouched().run(stage, original);
      if (stage.is_router() || stage.is_expert()) {
        probes().run(stage, original);
        trial_.run(stage, changed);
        if (stage.is_expert() && (next == nullptr || !stage.goes_with(*next))) {
          copy_residual(trial_, probes(), {own, own + 1});
          ++own;
        }
      } else {
        probes().run(stage, [&](const Chunk& chunk) {
          return chunk.samples.front() == own ? &changed : chunk.samples.front() < end ? &original : nullptr;
        });
        ++own;
      }
    }
  }

  std::vector<double> losses() {
    const StageWeights head =
        unpack(worker_.backend,
               IncomingStage(worker_, links_.feed, job_.model.head(), {job_.layout.type}, rotation_).take(), compute_);
    Logits logits(worker_.backend, job_.model, probes(), head);
    // Every probe is compared with these, so they are all kept if they take no more room than the head.
    const Index length = longest_of(probes().samples());
    Logits wanted(worker_.backend, job_.model, untouched(), head,
                  std::max(length <= job_.model.hidden ? length : 0, Logits::kUsualRows));
    std::map<Index, Scores> scores;
    score_chunks(worker_.backend, logits, &wanted, {},
                 [&](const Chunk& chunk) -> Scores& { return scores[chunk.samples.front()]; });
    std::vector<double> own(probes().samples().size());
    for (const auto& [unit, of_unit] : scores) own[unit] = of_unit.divergence();
    return worker_.sum(own);
  }

  /// The residual stream of the one chunk of `from` replaces that of some samples, which have a chunk each.
  void copy_residual(HiddenStates& from, HiddenStates& to, Range samples) {
    ChunkPass source = from.pass(kResidual, job_.model.residual_width(), Access::read);
    const DeviceView rows = source.next();
    ChunkPass target = to.pass(kResidual, job_.model.residual_width(), Access::update);
    for (const Chunk& chunk : to.chunks()) {
      const DeviceView place = target.next();
      if (chunk.samples.front() >= samples.begin && chunk.samples.front() < samples.end)
        worker_.backend.copy(rows, place);
    }
    target.finish();
  }

  // The streams are in the order of SensitivitySamples::streams.
  HiddenStates& calibration() { return streams_[0].value(); }
  HiddenStates& probes() { return streams_[1].value(); }
  HiddenStates& untouched() { return streams_[2].value(); }

  Worker worker_;
  const QuantizeJob& job_;
  const SensitivityLinks& links_;
  DType compute_;
  std::optional<Rotation> rotation_;
  Streams streams_;
  /// An expert's products mix the samples, so a mixture's probe runs here, and then takes its place among the others.
  HiddenStates trial_;
  PhaseMeter unused_meter_;
  Recipe recipe_;
  StageSolver solver_;
  std::vector<Unit> units_;
};

}  // namespace

std::vector<Unit> units_of(const Architecture& model) {
  std::vector<Unit> units;
  for (const Stage& stage : model.all_stages()) {
    if (stage.is_router()) continue;
    const auto index = static_cast<Index>(stage.index);
    if (!stage.is_expert() || ((stage.expert == 0 || stage.is_shared) && stage.after == Then::route))
      units.push_back({stage.layer, {index, index}});
    ++units.back().stages.end;
    units.back().weights += stage.weights();
  }
  return units;
}

SensitivitySamples::SensitivitySamples(const QuantizeJob& job, int ranks)
    : calibration(job.samples.begin(), job.samples.begin() + ceil_div(std::ssize(job.samples), 2)) {
  // All the copies together are twice the calibration tokens. The probe has pieces of several samples.
  constexpr Index kPieces = 4;
  const Index count = std::ssize(units_of(job.model));
  const Index length = std::min(std::max<Index>(2 * token_count(job.samples) / count, 256), longest_of(job.samples));
  Tokens probe;
  for (auto sample = job.samples.rbegin(); sample != job.samples.rend() && std::ssize(probe) < length; ++sample) {
    const Index piece = std::max(ceil_div(length, kPieces), length / std::ssize(job.samples));
    std::copy_n(sample->begin(), std::min({piece, std::ssize(*sample), length - std::ssize(probe)}),
                std::back_inserter(probe));
  }
  probes.assign(count, probe);
  untouched.assign(ranks, probe);
}

StreamSpecs SensitivitySamples::streams(const Recipe& recipe) const {
  const StreamShape usual{.precision = recipe.precision};
  return {{"calibration", &calibration, usual},
          {"probes", &probes, {.chunk_tokens = 1, .precision = recipe.precision}},
          {"untouched", &untouched, usual, /*alike=*/true}};
}

std::vector<double> measure_sensitivities(Worker worker, const QuantizeJob& job, const SensitivitySamples& samples,
                                          const Placement& placement, const SensitivityLinks& links) {
  return SensitivityPass(worker, job, samples, placement, links).run();
}

}  // namespace gptq
