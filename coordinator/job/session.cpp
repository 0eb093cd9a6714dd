#include "coordinator/job/session.h"

#include <malloc.h>
#include <spdlog/spdlog.h>

#include <ranges>

#include "coordinator/cli/units.h"
#include "kernels/cpu/cpu_backend.h"
#include "worker/ranks/phases.h"

namespace gptq {

Session::Session(const World& all, const MachineOptions& options)
    : world(all), rank(open_rank(all, options.device)), resources(resources_of(rank, options)) {
  world.barrier();  // no rank takes memory until all have seen what is free
}

Samples Session::samples_from_root(Samples samples) const {
  if (world.size() == 1) return samples;
  const auto lengths =
      from_root([&] { return samples | std::views::transform(&Tokens::size) | std::ranges::to<std::vector>(); });
  Tokens joined(std::from_range, samples | std::views::join);
  joined.resize(std::reduce(lengths.begin(), lengths.end()));
  world.broadcast(std::as_writable_bytes(std::span(joined)), 0);
  samples.clear();
  for (std::span<const Token> rest = joined; const std::size_t length : lengths) {
    samples.emplace_back(std::from_range, rest.first(length));
    rest = rest.subspan(length);
  }
  return samples;
}

void Session::commit_to(const Plan& plan) const {
  if (plan.scratch_bytes > 0) {
    File::anonymous(plan.placement.scratch);  // fails now if it ever will
    require_disk_space(plan.placement.scratch, plan.scratch_bytes,
                       "--scratch, for activations that do not fit in memory,");
    if (!std::exchange(uses_scratch, true))
      spdlog::info("Keeping {} of activations in {}", format_size(plan.scratch_bytes), plan.placement.scratch);
  }
  check_device(plan);
  malloc_trim(0);  // what parsing took is not in the plan
  world.barrier();
}

void Session::check_device(const Plan& plan) const {
  world.watchdog().allow(plan.allowance);
  rank.backend->reserve(plan.arena_bytes);
  const double start = seconds_now();
  const std::size_t before = checked_calls.size();
  const std::unique_ptr<Backend> cpu = make_cpu_backend(rank.threads);
  try {
    for (const auto& [kind, call] : plan.calls.calls()) {
      if (checked_calls.insert(kind).second) conformance::spot_check(*rank.backend, *cpu, call);
    }
  } catch (const Error& error) {
    throw Error(
        "{} fails the check before the work, in {}. 'gptq-dist doctor' tells more, and --device cpu does "
        "without a GPU.",
        rank.backend->name(), error.what());
  }
  if (checked_calls.size() > before) {
    spdlog::info("Checked {} kinds of call on {} in {:.1f} s", checked_calls.size() - before, rank.backend->name(),
                 seconds_now() - start);
  }
}

std::string Session::description() const {
  if (world.size() == 1) return "1 rank on " + rank.backend->name();
  return fmt::format("{} ranks on {}, over {}", world.size(), rank.backend->name(), rank.communicator->name());
}

}  // namespace gptq
