// Small experts are dealt out, one to each rank, which then solves it with no word to the others.

#include <ranges>

#include "worker/quantize/quantize_pass.h"

namespace gptq {
namespace {

/// Quantizes the same stage of several experts. `sources[r]` is the one that rank r solves.
void quantize_stage_of_each(QuantizePass& pass, std::span<IncomingStage> sources, LayerReport& report) {
  const double start = pass.meter.total();
  const Worker worker = pass.worker;
  const int own = worker.ranks.rank();
  const WeightLayout layout = pass.job.layout.of(sources.front().stage());
  Communicator alone;
  const auto new_solver = [&] { return StageSolver(worker, alone, pass.job.model, pass.job.recipe, pass.meter); };

  // Every rank has some tokens of each expert, so all take part in the sums, and only the owner keeps them.
  StageSolver solver = new_solver();
  for (auto [owner, source] : std::views::enumerate(sources)) {
    StageSolver for_another = new_solver();
    pass.calibrate(owner == own ? solver : for_another, source);
  }
  const DeviceStage solved = own < std::ssize(sources) ? solver.solve(sources[own].whole(), layout) : DeviceStage{};
  std::vector<double> dampings(worker.ranks.size());
  dampings[own] = solver.finish(nullptr);
  dampings = worker.sum(dampings);

  const double seconds = (pass.meter.total() - start) / static_cast<double>(sources.size());
  for (auto [owner, incoming] : std::views::enumerate(sources)) {
    DeviceStage source = incoming.take();
    const DeviceStage result = owner == own ? solved : DeviceStage::allocate(worker.backend, source.stage, layout);
    for (const DeviceView part :
         {DeviceView(result.vectors), result.matrix(), pass.job.recipe.refits ? source.matrix() : DeviceView{}})
      worker.ranks.broadcast_from(static_cast<int>(owner), part);
    pass.meter.charge(kReduce);
    pass.accept(std::move(source), result, {.damping = static_cast<float>(dampings[owner]), .seconds = seconds},
                report);
  }
}

}  // namespace

// Larger experts would take too much memory side by side, and are worth sharing like any other stage.
Index experts_together(const Architecture& model, int ranks) {
  constexpr Index kMostWeightsDealt = 512 * kMiB;
  bool suits = model.largest_router().experts > 0;
  for (const Experts& experts : model.branches<Experts>()) {
    Index outputs = 0;
    for (const Linear& linear : experts.each.modules.in) outputs += linear.outputs;
    const Index weights = model.hidden * (outputs + outputs / (experts.each.gated ? 2 : 1));
    suits = suits && ranks <= experts.router.experts && ranks * weights <= kMostWeightsDealt;
  }
  return suits ? ranks : 1;
}

void quantize_side_by_side(QuantizePass& pass, std::span<const std::span<const Stage>> experts, LayerReport& report) {
  // They arrive expert by expert, and are solved stage by stage.
  std::vector<std::vector<IncomingStage>> by_stage(experts.front().size());
  for (const std::span<const Stage> expert : experts) {
    for (auto [stage, sources] : std::views::zip(expert, by_stage))
      pass.run_original(sources.emplace_back(pass.receive(stage)).whole());
  }
  for (std::vector<IncomingStage>& sources : by_stage) quantize_stage_of_each(pass, sources, report);
}

}  // namespace gptq
