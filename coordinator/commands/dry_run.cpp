#include "coordinator/cli/units.h"
#include "coordinator/commands/commands.h"
#include "coordinator/job/sensitivity_job.h"
#include "coordinator/plan/flop_count.h"
#include "coordinator/plan/machine_rates.h"
#include "coordinator/plan/quantize_plan.h"
#include "coordinator/recipe/choices.h"
#include "coordinator/recipe/loaders.h"
#include "coordinator/recipe/widths.h"
#include "coordinator/report/descriptions.h"
#include "kernels/cuda/gpus.h"

namespace gptq {
namespace {

/// For planning on a login node: an H100 with 80 GB, at the rates we expect of it. Nobody has measured these.
constexpr int kAssumedCapability = 90;
constexpr Index kAssumedGpuMemory = 78 * kGiB;
constexpr MachineRates kAssumedRates{.compute = 500e12, .f32 = 35e12};

std::string where_activations_wait(const Plan& plan, Index chunks) {
  const Index on_device = std::min(plan.placement.device_chunks, chunks);
  const auto percent = [&](Index count) { return 100 * count / std::max<Index>(chunks, 1); };
  const std::string on_disk = fmt::format("{}% on disk", percent(chunks - on_device - plan.placement.host_chunks));
  if (plan.gpu_bytes == 0) return fmt::format("{}% in memory, {}", percent(on_device), on_disk);
  return fmt::format("{}% on the GPU, {}% in host memory, {}", percent(on_device), percent(plan.placement.host_chunks),
                     on_disk);
}

}  // namespace

void print_plan(const World& world, const QuantizeOptions& options) {
  const bool assumes_gpu = options.machine.device == DeviceKind::cuda && visible_gpus().empty();
  if (assumes_gpu && options.machine.check_device) throw InputError("--check-device was given, but there is no GPU");
  MachineOptions machine = options.machine;
  if (assumes_gpu) machine.device = DeviceKind::cpu;
  Session session(world, machine);
  if (!world.is_root()) return;
  Resources& resources = session.resources;
  resources.checks_device = machine.check_device;
  if (assumes_gpu) {
    resources.traits = cuda_traits(kAssumedCapability);
    resources.gpu_budget = machine.gpu_memory.value_or(kAssumedGpuMemory);
  }

  const auto files = open_model(options.source.model, options.source.revision);
  const Config config = read_source_config(*files);
  QuantizeJob job = outline_job(options, describe(config, has_side_head(*files)), declared_type(config));
  const Calibration calibration = choose_calibration(options.calibration, job.model);
  if (job.recipe.calibrates) {
    give_samples(job, calibration.source == Calibration::Source::file
                          ? read_samples(options.calibration, *files, job.model, resources.host_budget)
                          : placeholder_samples(calibration.shape, job.model));
  }
  const bool writes_samples = job.recipe.calibrates && calibration.source == Calibration::Source::self;
  const Plan plan = plan_all_work(resources, options, job, writes_samples);
  if (options.target_bits)
    job.layout = share_bits(job.layout, job.model, {}, apply_module_rules(options, job.model), *options.target_bits);

  const DType compute = job.model.compute_type(resources.traits, job.layout.type);
  const MachineRates rates = assumes_gpu ? kAssumedRates : measure_rates(*session.rank.backend, compute);
  const auto flops = count_flops(resources, job);
  const double solving = flops[kFactor] + flops[kSolve];
  double seconds =
      (flops[kHessian] + flops[kForward] + flops[kDrift] + flops[kQuality]) / rates.compute + solving / rates.f32;
  for (const SensitivityTo what : sensitivities_needed(options))
    seconds += (count_sensitivity_flops(resources, job, what) - solving) / rates.compute + solving / rates.f32;
  if (writes_samples) {
    seconds +=
        2 * static_cast<double>(parameter_count(job.model) * token_count(job.samples)) / world.size() / rates.compute;
  }

  if (machine.check_device) session.check_device(plan);

  const std::string device =
      assumes_gpu ? fmt::format("{} x H100, assumed: this machine has no GPU", world.size()) : session.description();
  const Index disk = output_bytes(job.model, job.layout);
  const std::vector<Index> splits = tensor_parallel_sizes(job.model, job.layout);
  const Loading loading = choose_format(options, job);
  const std::vector<std::string> refusals = loading.refusals();
  const std::string rewrite = describe_rewrite(job.layout, job.recipe.equalizes());
  if (options.json) {
    OrderedJson by_phase;
    for (const Phase phase : {kHessian, kFactor, kSolve, kForward, kDrift, kQuality})
      by_phase[kPhaseNames[phase]] = flops[phase];
    fmt::print("{}\n", OrderedJson{{"device", device},
                                   {"compute_type", name_of(compute)},
                                   {"group_size", deciding_options(options, job.model)["--group-size"]},
                                   {"format", loading.format()},
                                   {"refused_by", refusals},
                                   {"samples", job.samples.size()},
                                   {"tokens", token_count(job.samples)},
                                   {"gpu_bytes", plan.gpu_bytes},
                                   {"host_bytes", plan.host_bytes},
                                   {"scratch_bytes", plan.scratch_bytes},
                                   {"output_bytes", disk},
                                   {"tensor_parallel_sizes", splits},
                                   {"seconds", seconds},
                                   {"flops", by_phase},
                                   {"flops_per_second", {{"compute", rates.compute}, {"float32", rates.f32}}}}
                           .dump());
    return;
  }
  const auto line = [](std::string_view label, const std::string& text) { fmt::print("{:<17}{}\n", label, text); };
  line("Model", fmt::format("{} layers, {:.2f}B parameters, {}", job.model.layers,
                            static_cast<double>(parameter_count(job.model)) / 1e9, name_of(job.layout.type)));
  line("Result", fmt::format("{}, by the {} recipe, as {}", describe_grids(job.model, job.layout), options.recipe,
                             loading.format()));
  if (!rewrite.empty()) line("Changes", rewrite);
  if (!refusals.empty()) line("Will not load in", fmt::format("{}", fmt::join(refusals, "; ")));
  line("Tensor parallel", fmt::format("{}", fmt::join(splits, ", ")));
  if (job.recipe.calibrates)
    line("Calibration",
         fmt::format("{} samples, {} tokens, from {}", job.samples.size(), token_count(job.samples), calibration.name));
  line("Device", fmt::format("{}; computing in {}", device, name_of(compute)));
  if (plan.gpu_bytes > 0)
    line("GPU memory",
         fmt::format("{} of {}, each rank", format_size(plan.gpu_bytes), format_size(resources.gpu_budget)));
  line("Host memory",
       fmt::format("{} of {}, rank 0", format_size(plan.host_bytes), format_size(resources.host_budget)));
  if (job.recipe.calibrates)
    line("Activations", where_activations_wait(plan, std::ssize(make_chunks(job.samples, *session.rank.communicator,
                                                                            resources.traits.chunk_tokens))));
  line("Disk", fmt::format("{} for the model and its checkpoint, {} of scratch for each rank", format_size(disk),
                           format_size(plan.scratch_bytes)));
  line("Time",
       fmt::format("roughly {}, without downloads and transfers. The plan fits.", format_duration(1.2 * seconds)));
}

}  // namespace gptq
