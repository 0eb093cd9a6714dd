#include <spdlog/spdlog.h>

#include "coordinator/cli/logging.h"
#include "coordinator/cli/units.h"
#include "coordinator/commands/commands.h"
#include "coordinator/data/self_calibration.h"
#include "coordinator/job/output_job.h"
#include "coordinator/job/saved_activations.h"
#include "coordinator/job/sensitivity_job.h"
#include "coordinator/plan/quantize_plan.h"
#include "coordinator/recipe/choices.h"
#include "coordinator/recipe/loaders.h"
#include "coordinator/recipe/sparsities.h"
#include "coordinator/recipe/widths.h"
#include "coordinator/report/descriptions.h"
#include "coordinator/report/report.h"
#include "coordinator/report/statistics.h"
#include "worker/ranks/machine.h"

namespace gptq {
namespace {

/// One rank's way through `quantize`. Every step is collective, and only the root has files.
class QuantizeRun {
 public:
  QuantizeRun(const World& world, const QuantizeOptions& options)
      : options_(options), stop_(world), session_(world, options.machine) {
    if (world.is_root()) root_.emplace(options, session_.resources.host_budget);
  }

  void run() {
    outline();
    if (session_.from_root([&] { return root_->recall(); })) return report_already_done();
    adopt_record();
    spdlog::info("{}: {} layers, by the {} recipe. {}.", options_.source.model, job_.model.layers, options_.recipe,
                 session_.description());
    end_phase("prepare");
    if (job_.recipe.calibrates && job_.samples.empty()) write_samples();
    end_phase("write_text");
    while (!passes_left_.empty()) measure_sensitivity();
    end_phase("survey");
    quantize();
    const OrderedJson published = root_ ? root_->finish() : OrderedJson();
    static_cast<void>(session_.world.broadcast({}));  // the others sleep meanwhile
    end_phase("export");
    report(published);
  }

 private:
  /// Works out the job as far as it is known before any download, and refuses it here if it cannot fit.
  void outline() {
    const Config config(session_.from_root([&] { return root_->config().values(); }), "config.json");
    const bool side_head = session_.from_root([&] { return has_side_head(weights()->store().files()); });
    job_ = outline_job(options_, describe(config, side_head),
                       session_.from_root([&] { return weights()->layout().type; }));
    adopt_record();
    const bool awaits_samples = job_.recipe.calibrates && job_.samples.empty();
    if (awaits_samples) give_samples(job_, placeholder_samples(calibration().shape, job_.model));
    plan_all_work(session_.resources, options_, job_,
                  awaits_samples && calibration().source == Calibration::Source::self);
    session_.world.barrier();
  }

  void adopt_record() {
    job_.layout = session_.from_root([&] { return root_->record().layout; });
    passes_left_ = session_.from_root([&] { return root_->record().passes_left().get<std::vector<SensitivityTo>>(); });
    give_samples(job_, {session_.samples_from_root(root_ ? root_->record().samples : Samples{}),
                        session_.samples_from_root(root_ ? root_->record().held_out : Samples{})});
  }

  void write_samples() {
    const auto take_folder = [&] {
      if (root_) root_->checkpoint().lock();
    };
    CalibrationSet set =
        write_own_samples(session_, job_.model, job_.layout.type, calibration(), weights(), take_folder);
    if (root_) root_->keep_samples(set);
    give_samples(job_, std::move(set));
  }

  void measure_sensitivity() {
    const std::vector<double> losses =
        run_sensitivity_pass(session_, stop_, root_ ? &*root_ : nullptr, job_, passes_left_);
    job_.layout = passes_left_.front() == SensitivityTo::sparsity
                      ? share_sparsity(job_.layout, job_.model, losses, options_.sparsity)
                      : share_bits(job_.layout, job_.model, losses, apply_module_rules(options_, job_.model),
                                   options_.target_bits.value());
    passes_left_.erase(passes_left_.begin());
  }

  void quantize() {
    const Plan plan = plan_quantizing(session_.resources, job_);
    session_.commit_to(plan);
    job_.scores = std::ranges::max(session_.world.all_gather(plan.leaves_out_scores ? "short" : "")).empty();
    if (!job_.scores)
      spdlog::warn("the head does not fit in the memory budget, so there will be no closing quality figures");
    PhaseMeter meter = PhaseMeter::of_time(*session_.rank.backend);
    const auto [begin, end] = session_.from_root([&] {
      const Range replayed = root_->begin(job_);
      return std::pair{replayed.begin, replayed.end};
    });
    job_.replayed = {begin, end};
    if (root_) announce();
    stop_.expect_layers();
    if (end <= job_.model.layers) run_layers(plan, meter);
    session_.rank.backend->reserve(0);
    for (std::size_t phase = 0; phase < kPhases; ++phase) phases_[kPhaseNames[phase]] = meter.totals()[phase];
    phase_start_ = seconds_now();
    result_["planned_host_bytes"] = plan.host_bytes;
    result_["planned_gpu_bytes"] = plan.gpu_bytes;
  }

  void run_layers(const Plan& plan, PhaseMeter& meter) {
    Backend& backend = *session_.rank.backend;
    const auto source = open_feed(backend, weights(), job_.replayed.begin);
    const auto finished = root_ ? root_->open_finished(backend, job_) : std::make_unique<WeightFeed>();
    const auto layer_writer = root_ ? root_->open_layer_writer(backend, job_) : nullptr;
    LayerSink no_sink;
    const auto on_stop = [&](Index layer) {
      if (layer_writer) layer_writer->drain();
      return fmt::format("{} of {} layers done", std::max(layer, job_.replayed.end), job_.model.layers);
    };
    SavedActivations points(session_, stop_, root_ ? &root_->checkpoint() : nullptr,
                            {job_, job_.streams(session_.world.size()), on_stop});
    quantize_layers(session_.rank.worker(), job_, plan.placement,
                    {*source, *finished, layer_writer ? *layer_writer : no_sink, points, meter});
    if (layer_writer) layer_writer->drain();
  }

  void announce() const {
    spdlog::info("Result: {}, as {}. {}", describe_grids(job_.model, job_.layout), root_.value().format(),
                 describe_rewrite(job_.layout, job_.recipe.equalizes()));
    Loading(root_.value().format(), job_.model, job_.layout).warn();
    const Index tokens = token_count(job_.samples);
    if (job_.recipe.calibrates)
      spdlog::info("Calibration: {} samples, {} tokens, from {}", job_.samples.size(), tokens, calibration().name);
    if (job_.recipe.calibrates && tokens < widest_input(job_.model)) {
      spdlog::warn("too few calibration tokens: {} for linears with {} inputs. Expect more error.", tokens,
                   widest_input(job_.model));
    }
    if (job_.replayed.end > 0) {
      spdlog::info("Resuming: {} of {} layers are already done, and {} of them are replayed", resumed_layers(),
                   job_.model.layers, job_.replayed.size());
    }
  }

  void report_already_done() {
    if (!root_) return;
    job_.replayed = {job_.model.layers, job_.model.layers};
    spdlog::info("{} already holds this model: all {} layers are done", root_->checkpoint().output(),
                 job_.model.layers);
    result_.update(root_->finished_outcome());
    print_result();
  }

  void report(const OrderedJson& published) {
    Index peak = 0;
    for (const std::string& of_rank : session_.world.all_gather(std::to_string(peak_resident_bytes()))) {
      peak = std::max<Index>(peak, std::stoll(of_rank));
    }
    if (!root_) return;
    std::vector<std::string> parts;
    for (const auto& [name, seconds] : phases_.items()) {
      if (seconds >= 0.05) parts.push_back(fmt::format("{} {:.1f}", name, seconds.get<double>()));
    }
    log_statistics(published["statistics"]);
    if (!parts.empty()) spdlog::info("Seconds: {}", fmt::join(parts, ", "));
    spdlog::info("Size: {}", describe_sizes(published));
    if (!published["quality"].is_null()) {
      spdlog::info("Quality: {}", describe_quality(published));
    } else if (job_.recipe.calibrates && job_.scores) {
      spdlog::info(
          "No quality figure: too little text was left that calibration had not seen. 'gptq-dist eval' measures on "
          "other text.");
    }
    if (const std::string overflow = describe_overflow(published); !overflow.empty()) spdlog::warn("{}", overflow);
    spdlog::info("Wrote {} in {}. Its checkpoint/ ({}) now serves only 'export', and can be deleted.",
                 root_->checkpoint().output(), format_duration(seconds_now() - start_),
                 format_size(root_->checkpoint().bytes()));
    result_.update(outcome_of(published));
    result_.update({{"device", session_.description()},
                    {"seconds", seconds_now() - start_},
                    {"phases", phases_},
                    {"peak_host_bytes", peak}});
    print_result();
  }

  void print_result() {
    const std::string output = root_.value().checkpoint().output();
    result_.update({{"output", output},
                    {"layers", job_.model.layers},
                    {"resumed_layers", resumed_layers()},
                    {"replayed_layers", job_.replayed.size()}});
    await_log_reader();
    fmt::print("{}\n", options_.json ? result_.dump(-1, ' ', false, Json::error_handler_t::replace) : output);
  }

  void end_phase(const char* name) {
    const double now = seconds_now();
    phases_[name] = now - std::exchange(phase_start_, now);
  }

  [[nodiscard]] Index resumed_layers() const { return std::min(job_.replayed.end, job_.model.layers); }
  [[nodiscard]] Calibration calibration() const { return choose_calibration(options_.calibration, job_.model); }
  [[nodiscard]] const ModelWeights* weights() const { return root_ ? &root_->weights() : nullptr; }

  double start_ = seconds_now();
  double phase_start_ = start_;
  const QuantizeOptions& options_;
  StopRequests stop_;
  Session session_;
  std::optional<OutputJob> root_;
  QuantizeJob job_;
  std::vector<SensitivityTo> passes_left_;  // the sensitivity passes that have yet to run
  OrderedJson phases_;
  OrderedJson result_;
};

}  // namespace

void run(const World& world, const QuantizeOptions& options) {
  if (!options.dry_run) return QuantizeRun(world, spelled_out(options)).run();
  release_stop_signals();
  print_plan(world, spelled_out(options));
}

}  // namespace gptq
