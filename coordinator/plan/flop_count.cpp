#include "coordinator/plan/flop_count.h"

#include <map>

#include "coordinator/job/sensitivity_job.h"
#include "coordinator/plan/quantize_plan.h"
#include "kernels/rehearsal/rehearsal_backend.h"

namespace gptq {
namespace {

using Flops = std::valarray<double>;
/// Runs a job that is cut down to a few layers, and charges the meter.
using Rehearsal = std::function<void(Worker, const QuantizeJob&, PhaseMeter&)>;

/// The last layer does less than the others, so a kind of layer costs what it adds in front of that one. A layer may
/// also save a fixed amount for each unit that comes after it, if `units_save`.
Flops extrapolate(const Resources& resources, const QuantizeJob& job, bool units_save, const Rehearsal& rehearse) {
  const Index last = job.model.layers - 1;
  const auto flops_before_last = [&](std::vector<Index> layers) {
    layers.push_back(last);
    RehearsalBackend backend(resources.traits);
    Communicator ranks(resources.rank, resources.ranks);
    PhaseMeter meter([&] { return backend.flops(); });
    rehearse({backend, ranks}, job.with_layers(layers), meter);
    return Flops(meter.totals().data(), kPhases);
  };
  std::vector<double> units(job.model.layers);
  for (const Unit& unit : units_of(job.model)) ++units[unit.layer];

  struct Cost {
    Flops before_last;
    Flops for_each_unit;
  };
  std::map<std::size_t, Cost> by_kind;
  const Flops of_last = flops_before_last({});
  Flops total = of_last;
  double units_between = 0;
  for (Index layer = last - 1; layer >= 0; units_between += units[layer--]) {
    const auto [entry, is_new] = by_kind.try_emplace(job.model.kind_number(layer));
    Cost& cost = entry->second;
    if (is_new) {
      cost = {flops_before_last({layer}) - of_last, Flops(kPhases)};
      if (units_save)
        cost.for_each_unit = (flops_before_last({layer, layer}) - of_last - 2.0 * cost.before_last) / units[layer];
    }
    total += cost.before_last + units_between * cost.for_each_unit;
  }
  return total;
}

}  // namespace

std::valarray<double> count_flops(const Resources& resources, const QuantizeJob& job) {
  return extrapolate(resources, job, false, [](Worker worker, const QuantizeJob& brief, PhaseMeter& meter) {
    rehearse_quantizing(worker, brief, {}, meter);
  });
}

// A layer runs the probes of its own units and of all before it.
double count_sensitivity_flops(const Resources& resources, const QuantizeJob& job, SensitivityTo what) {
  const SensitivitySamples samples(job, resources.ranks);
  const auto rehearse = [&](Worker worker, const QuantizeJob& brief, PhaseMeter& meter) {
    rehearse_sensitivity_pass(worker, brief, what, samples, {});
    meter.charge(kForward);
  };
  return extrapolate(resources, job, true, rehearse).sum();
}

}  // namespace gptq
