#include <spdlog/spdlog.h>

#include "coordinator/commands.h"
#include "coordinator/output_job.h"
#include "coordinator/quantize_plan.h"
#include "coordinator/self_calibration.h"
#include "coordinator/units.h"
#include "worker/machine.h"

namespace gptq {
namespace {

/// Collective: the job as far as it is known before any download, and refused at once if it cannot fit.
QuantizeJob outline(const Session& session, const QuantizeOptions& options, const std::optional<OutputJob>& root) {
  QuantizeJob job;
  job.model = describe(Config(session.from_root([&] { return root->config().values(); }), "config.json"));
  job.stored = session.from_root([&] { return root->weights().form().type; });
  job.grid = choose_grid(options, job.model);
  job.samples = session.from_root([&] { return root->samples(); });
  if (job.samples.empty())
    job.samples = placeholder_samples(choose_calibration(options.calibration, job.model).shape, job.model);
  plan_quantizing(session.resources, job);
  session.world.barrier();
  return job;
}

void announce(const QuantizeJob& job, const std::string& source) {
  const Index tokens = token_count(job.samples);
  spdlog::info("Calibration: {} samples, {} tokens, from {}", job.samples.size(), tokens, source);
  if (tokens < widest_input(job.model)) {
    spdlog::warn(
        "too few calibration tokens: {} for linears with {} inputs. The result will be little better than plain "
        "rounding.",
        tokens, widest_input(job.model));
  }
  if (job.finished_layers > 0)
    spdlog::info("Resuming: {} of {} layers are already done", job.finished_layers, job.model.layers);
}

void print_result(const QuantizeOptions& options, const fs::path& output, OrderedJson details) {
  details["output"] = output.string();
  fmt::print("{}\n", options.json ? details.dump(-1, ' ', false, Json::error_handler_t::replace) : output.string());
}

void log_phases(const OrderedJson& phases) {
  std::vector<std::string> parts;
  for (const auto& [name, seconds] : phases.items())
    parts.push_back(fmt::format("{} {:.1f}", name, seconds.get<double>()));
  spdlog::info("Seconds: {}", fmt::join(parts, ", "));
}

}  // namespace

void run(const World& world, const QuantizeOptions& options) {
  if (options.dry_run) return print_plan(world, options);
  const double start = seconds_now();
  const Session session(world, options.machine);
  Backend& backend = *session.rank.backend;
  std::optional<OutputJob> root;
  if (world.is_root()) root.emplace(options);
  const ModelWeights* weights = root ? &root->weights() : nullptr;

  QuantizeJob job = outline(session, options, root);
  if (!session.from_root([&] { return root->recall(); })) {
    if (root) spdlog::info("{} already holds this model: all {} layers are done", root->output(), job.model.layers);
    if (root)
      print_result(options, root->output(), {{"layers", job.model.layers}, {"resumed_layers", job.model.layers}});
    return;
  }
  spdlog::info("{}: {} layers to {} bits, {}. {}.", options.source.model, job.model.layers, job.grid.bits,
               job.grid.group_size == kPerRow ? "one scale a row" : fmt::format("groups of {}", job.grid.group_size),
               session.description());

  job.samples = session.from_root([&] { return root->samples(); });
  const double prepared = seconds_now();
  if (job.samples.empty())
    job.samples =
        write_own_samples(session, job.model, job.stored, choose_calibration(options.calibration, job.model), weights);
  const double written = seconds_now();

  const Plan plan = plan_quantizing(session.resources, job);
  session.commit_to(plan);
  PhaseMeter meter = PhaseMeter::of_time(backend);
  job.finished_layers = session.from_root([&] { return root->begin(backend, job.samples); });
  announce(job, options.calibration.source == "auto" ? choose_calibration(options.calibration, job.model).name()
                                                     : options.calibration.source);
  if (job.finished_layers < job.model.layers) {
    LayerSink no_sink;
    const auto feed = open_feed(backend, weights, root ? root->finished(job.finished_layers) : ReadAhead::Finished{});
    quantize_layers(session.rank.worker(), job, plan.placement, *feed, root ? root->sink() : no_sink, meter);
  }
  backend.reserve(0);

  const double solved = seconds_now();
  const Index bytes = session.from_root([&] { return root->finish(); });
  Index peak = 0;
  for (const std::string& of_rank : world.all_gather(std::to_string(peak_resident_bytes())))
    peak = std::max<Index>(peak, std::stoll(of_rank));
  if (!root) return;

  OrderedJson phases{{"prepare", prepared - start}, {"write_text", written - prepared}};
  for (std::size_t phase = 0; phase < kPhases; ++phase) phases[kPhaseNames[phase]] = meter.totals()[phase];
  phases["export"] = seconds_now() - solved;
  log_phases(phases);
  spdlog::info("Wrote {} ({}) in {}. Its checkpoint/ folder can now be deleted.", root->output(), format_size(bytes),
               format_duration(seconds_now() - start));
  print_result(options, root->output(),
               {{"layers", job.model.layers},
                {"resumed_layers", job.finished_layers},
                {"samples", job.samples.size()},
                {"tokens", token_count(job.samples)},
                {"bytes", bytes},
                {"device", session.description()},
                {"seconds", seconds_now() - start},
                {"phases", phases},
                {"peak_host_bytes", peak},
                {"planned_host_bytes", plan.host_bytes},
                {"planned_gpu_bytes", plan.gpu_bytes}});
}

}  // namespace gptq
