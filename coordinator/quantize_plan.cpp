#include "coordinator/quantize_plan.h"

#include "coordinator/read_ahead.h"
#include "coordinator/spiller.h"
#include "kernels/rehearsal_backend.h"
#include "storage/weights/gptq_format.h"

namespace gptq {
namespace {

void rehearse(Worker worker, QuantizeJob job, Index layers, const Placement& placement, PhaseMeter& meter) {
  job.model.layers = layers;
  WeightFeed no_feed;
  LayerSink no_sink;
  quantize_layers(worker, job, placement, no_feed, no_sink, meter);
}

}  // namespace

Config read_source_config(ModelFiles& files) {
  Config config = read_config(files);
  if (config.has("quantization_config"))
    throw InputError("{} is already quantized. Start from the original model.", files.name());
  return config;
}

Grid choose_grid(const QuantizeOptions& options, const Architecture& model) {
  const Grid grid{options.bits, options.group_size.value_or(default_group_size(model))};
  check_grid(grid, model);
  return grid;
}

Plan plan_quantizing(const Resources& resources, const QuantizeJob& job) {
  // A replayed layer is always rehearsed too, so that a job that fits also fits when it resumes.
  QuantizeJob resumed = job;
  resumed.finished_layers = 1;
  Workload workload{.rehearse =
                        [&](Worker worker, const Placement& placement) {
                          PhaseMeter unused([] { return 0.0; });
                          rehearse(worker, resumed, 1 + shortened(job.model).layers, placement, unused);
                        },
                    .coordinator_bytes = ReadAhead::host_bytes(job.model, {job.stored}, false) +
                                         2 * Spiller::layer_bytes(job.model, job.grid)};
  add_chunks(workload, resources, job.model, resources.traits.compute_type(job.stored), job.samples);
  return make_plan(resources, workload);
}

std::array<double, kPhases> count_flops(const Resources& resources, const QuantizeJob& job) {
  const auto flops_of = [&](Index layers) {
    RehearsalBackend backend(resources.traits);
    Communicator ranks(resources.rank, resources.ranks);
    PhaseMeter meter([&] { return backend.flops(); });
    rehearse({backend, ranks}, job, layers, {}, meter);
    return meter.totals();
  };
  // The last layer does less than the others.
  auto flops = flops_of(1);
  const auto with_another = flops_of(2);
  for (std::size_t phase = 0; phase < kPhases; ++phase) {
    flops[phase] += (with_another[phase] - flops[phase]) * static_cast<double>(job.model.layers - 1);
  }
  return flops;
}

Index output_bytes(const Architecture& model, DType stored, Grid grid) {
  const Index packed = model.layers * Spiller::layer_bytes(model, grid);
  const Index zero_points = packed / 32;  // at most, at the smallest usual groups
  return 2 * packed + zero_points + (model.tied ? 1 : 2) * model.vocabulary * model.hidden * size_of(stored);
}

std::vector<Index> tensor_parallel_sizes(const Architecture& model, Grid grid) {
  const HeadLayout& heads = model.attention.heads;
  std::vector<Index> sizes;
  for (Index size = 1; size <= 16; ++size) {
    // A branch's first linears are split by outputs, which must fill whole words, and its last by whole groups of
    // inputs.
    const auto splits = [&](const Stage& stage) {
      const Index unit = grid.group_size == kPerRow ? 32 : grid.group_size;
      return stage.then != Then::add_to_residual || size == 1 ||
             (stage.inputs % (size * unit) == 0 && stage.inputs / size * grid.bits % 32 == 0);
    };
    const bool heads_split = heads.heads % size == 0 && (heads.kv_heads % size == 0 || size % heads.kv_heads == 0);
    if (heads_split && std::ranges::all_of(model.stages(), splits)) sizes.push_back(size);
  }
  return sizes;
}

}  // namespace gptq
