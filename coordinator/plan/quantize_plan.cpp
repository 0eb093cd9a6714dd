#include "coordinator/plan/quantize_plan.h"

#include <ranges>

#include "coordinator/data/self_calibration.h"
#include "coordinator/job/read_ahead.h"
#include "coordinator/job/saved_activations.h"
#include "coordinator/job/sensitivity_job.h"
#include "coordinator/recipe/choices.h"
#include "coordinator/recipe/widths.h"
#include "kernels/rehearsal/rehearsal_backend.h"
#include "storage/formats/decoded_source.h"

namespace gptq {

void rehearse_quantizing(Worker worker, const QuantizeJob& job, const Placement& placement, PhaseMeter& meter) {
  WeightFeed no_feed;
  LayerSink no_sink;
  ActivationCheckpoints no_checkpoints;
  quantize_layers(worker, job, placement, {no_feed, no_feed, no_sink, no_checkpoints, meter});
}

Config read_source_config(ModelFiles& files) {
  Config config = read_config(files);
  if (const Config quantization = quantization_of(config); !quantization.values().empty() && !can_decode(quantization))
    throw InputError("{} is already quantized. Start from the original model.", files.name());
  return config;
}

void give_samples(QuantizeJob& job, CalibrationSet set) {
  job.seen_positions = seen_positions(set);
  job.samples = std::move(set.samples);
  job.held_out = std::move(set.held_out);
}

Plan plan_quantizing(const Resources& resources, const QuantizeJob& job) {
  // Each kind of layer is replayed first, so that a job that fits also fits when it resumes. One more layer comes at
  // the end, since the last does less than the others.
  const std::vector<Index> kinds = job.layout.distinct_layers(job.model);
  QuantizeJob brief = job.with_layers(
      std::ranges::to<std::vector>(std::array{kinds, kinds, std::vector{job.model.layers - 1}} | std::views::join));
  brief.replayed = {0, std::ssize(kinds)};

  const Index source = ReadAhead::host_bytes(job.model, {job.layout.type}, false);
  const Index finished = ReadAhead::host_bytes(job.model, job.layout, false);
  const Index at_ends = finished +
                        ReadAhead::host_bytes(job.model, {job.layout.type}, job.recipe.calibrates && job.scores) +
                        LayerWriter::end_bytes(job.model, job.layout);
  const StreamSpecs streams = job.streams(resources.ranks);
  Workload workload{
      .rehearse =
          [&](Worker worker, const Placement& placement) {
            PhaseMeter unused;
            rehearse_quantizing(worker, brief, placement, unused);
          },
      .coordinator_bytes = std::max(source + finished + LayerWriter::layer_bytes(job.model, job.layout), at_ends) +
                           bookkeeping_bytes(job.model),
      .host_bytes = SavedActivations::host_bytes(resources, job.model, streams)};
  add_chunks(workload, resources, job.model, job.model.compute_type(resources.traits, job.layout.type), streams);
  try {
    return make_plan(resources, workload);
  } catch (const DoesNotFit&) {
    if (!job.scores || job.layout.rotated) throw;
  }
  QuantizeJob unscored = job;
  unscored.scores = false;
  Plan plan = plan_quantizing(resources, unscored);
  plan.leaves_out_scores = true;
  return plan;
}

Plan plan_all_work(const Resources& resources, const QuantizeOptions& options, const QuantizeJob& job,
                   bool writes_samples) {
  std::vector<std::function<Plan()>> parts;
  if (writes_samples) {
    parts.emplace_back([&] {
      return plan_own_samples(resources, job.model, job.layout.type,
                              choose_calibration(options.calibration, job.model).shape);
    });
  }
  for (const SensitivityTo what : sensitivities_needed(options))
    parts.emplace_back([&, what] { return plan_sensitivity_pass(resources, job, what); });
  parts.emplace_back([&] {
    if (!options.target_bits) return plan_quantizing(resources, job);
    const auto settled = apply_module_rules(options, job.model);
    share_bits(job.layout, job.model, {}, settled, *options.target_bits);  // refuses a target that is out of reach
    QuantizeJob widest = job;
    widest.layout = share_bits(job.layout, job.model, {}, settled, 8);
    return plan_quantizing(resources, widest);
  });
  return plan_parts(parts);
}

Index output_bytes(const Architecture& model, const QuantizationLayout& layout) {
  Index layers = 0;
  for (const Stage& stage : model.all_stages()) {
    WeightLayout stored = layout.of(stage);
    if (stored.grid && stored.grid->inputs.rounds()) stored.grid->bits = 8;  // as the files have it
    layers += matrix_bytes(stage, stored);
  }
  const Index zero_points = layers / 32;  // at most, at the smallest usual groups
  const Index copies_of_ends = layout.rotated ? 4 : model.tied ? 1 : 2;
  return 2 * layers + zero_points + copies_of_ends * matrix_bytes(model.embeddings().front(), {layout.type});
}

}  // namespace gptq
