#include <spdlog/spdlog.h>

#include "coordinator/commands.h"
#include "coordinator/output_job.h"
#include "coordinator/quantize_plan.h"
#include "coordinator/self_calibration.h"
#include "coordinator/units.h"
#include "worker/machine.h"

namespace gptq {
namespace {

/// One rank's way through `quantize`. Every step is collective, and only the root has files.
class QuantizeRun {
 public:
  QuantizeRun(const World& world, const QuantizeOptions& options)
      : options_(options), session_(world, options.machine) {
    if (world.is_root()) root_.emplace(options);
  }

  void run() {
    outline();
    if (!session_.from_root([&] { return root_->recall(); })) return report_already_done();
    spdlog::info(
        "{}: {} layers to {} bits, {}. {}.", options_.source.model, job_.model.layers, job_.grid.bits,
        job_.grid.group_size == kPerRow ? "one scale a row" : fmt::format("groups of {}", job_.grid.group_size),
        session_.description());
    job_.samples = session_.from_root([&] { return root_->samples(); });
    end_phase("prepare");
    if (job_.samples.empty())
      job_.samples = write_own_samples(session_, job_.model, job_.stored, calibration(), weights());
    end_phase("write_text");
    quantize();
    result_["bytes"] = session_.from_root([&] { return root_->finish(); });
    end_phase("export");
    report();
  }

 private:
  /// The job as far as it is known before any download. It is refused here if it cannot fit.
  void outline() {
    job_.model = describe(Config(session_.from_root([&] { return root_->config().values(); }), "config.json"));
    job_.stored = session_.from_root([&] { return weights()->form().type; });
    job_.grid = choose_grid(options_, job_.model);
    job_.samples = session_.from_root([&] { return root_->samples(); });
    if (job_.samples.empty()) job_.samples = placeholder_samples(calibration().shape, job_.model);
    plan_quantizing(session_.resources, job_);
    session_.world.barrier();
  }

  void quantize() {
    Backend& backend = *session_.rank.backend;
    const Plan plan = plan_quantizing(session_.resources, job_);
    session_.commit_to(plan);
    PhaseMeter meter = PhaseMeter::of_time(backend);
    job_.finished_layers = session_.from_root([&] { return root_->begin(backend, job_.samples); });
    if (root_) announce_samples();
    if (job_.finished_layers < job_.model.layers) {
      LayerSink no_sink;
      const auto feed =
          open_feed(backend, weights(), root_ ? root_->finished(job_.finished_layers) : ReadAhead::Finished{});
      quantize_layers(session_.rank.worker(), job_, plan.placement, *feed, root_ ? root_->sink() : no_sink, meter);
    }
    backend.reserve(0);
    for (std::size_t phase = 0; phase < kPhases; ++phase) phases_[kPhaseNames[phase]] = meter.totals()[phase];
    phase_start_ = seconds_now();
    result_["planned_host_bytes"] = plan.host_bytes;
    result_["planned_gpu_bytes"] = plan.gpu_bytes;
  }

  void announce_samples() const {
    const Index tokens = token_count(job_.samples);
    spdlog::info("Calibration: {} samples, {} tokens, from {}", job_.samples.size(), tokens, calibration().name());
    if (tokens < widest_input(job_.model)) {
      spdlog::warn("too few calibration tokens: {} for linears with {} inputs. Expect more error.", tokens,
                   widest_input(job_.model));
    }
    if (job_.finished_layers > 0)
      spdlog::info("Resuming: {} of {} layers are already done", job_.finished_layers, job_.model.layers);
  }

  void report_already_done() {
    if (!root_) return;
    job_.finished_layers = job_.model.layers;
    spdlog::info("{} already holds this model: all {} layers are done", root_->output(), job_.model.layers);
    print_result();
  }

  void report() {
    Index peak = 0;
    for (const std::string& of_rank : session_.world.all_gather(std::to_string(peak_resident_bytes()))) {
      peak = std::max<Index>(peak, std::stoll(of_rank));
    }
    if (!root_) return;
    std::vector<std::string> parts;
    for (const auto& [name, seconds] : phases_.items())
      parts.push_back(fmt::format("{} {:.1f}", name, seconds.get<double>()));
    spdlog::info("Seconds: {}", fmt::join(parts, ", "));
    spdlog::info("Wrote {} ({}) in {}. Its checkpoint/ folder can now be deleted.", root_->output(),
                 format_size(result_["bytes"]), format_duration(seconds_now() - start_));
    result_.update({{"samples", job_.samples.size()},
                    {"tokens", token_count(job_.samples)},
                    {"device", session_.description()},
                    {"seconds", seconds_now() - start_},
                    {"phases", phases_},
                    {"peak_host_bytes", peak}});
    print_result();
  }

  void print_result() {
    const std::string output = root_->output();
    result_.update({{"output", output}, {"layers", job_.model.layers}, {"resumed_layers", job_.finished_layers}});
    fmt::print("{}\n", options_.json ? result_.dump(-1, ' ', false, Json::error_handler_t::replace) : output);
  }

  void end_phase(const char* name) {
    const double now = seconds_now();
    phases_[name] = now - std::exchange(phase_start_, now);
  }

  [[nodiscard]] Calibration calibration() const { return choose_calibration(options_.calibration, job_.model); }
  [[nodiscard]] const ModelWeights* weights() const { return root_ ? &root_->weights() : nullptr; }

  double start_ = seconds_now();
  double phase_start_ = start_;
  const QuantizeOptions& options_;
  Session session_;
  std::optional<OutputJob> root_;
  QuantizeJob job_;
  OrderedJson phases_;
  OrderedJson result_;
};

}  // namespace

void run(const World& world, const QuantizeOptions& options) {
  if (options.dry_run) return print_plan(world, options);
  QuantizeRun(world, options).run();
}

}  // namespace gptq
