#include "coordinator/session.h"

#include <malloc.h>
#include <spdlog/spdlog.h>

#include "coordinator/units.h"

namespace gptq {

Session::Session(const World& all, const MachineOptions& options)
    : world(all), rank(open_rank(all, options.device)), resources(resources_of(rank, options)) {
  world.barrier();  // no rank takes memory until all have seen what is free
}

void Session::commit_to(const Plan& plan) const {
  if (plan.scratch_bytes > 0) {
    File::anonymous(plan.placement.scratch);  // fails now if it ever will
    require_disk_space(plan.placement.scratch, plan.scratch_bytes,
                       "--scratch, for activations that do not fit in memory,");
    if (!std::exchange(uses_scratch, true))
      spdlog::info("Keeping {} of activations in {}", format_size(plan.scratch_bytes), plan.placement.scratch);
  }
  malloc_trim(0);  // what parsing took is not in the plan
  rank.backend->reserve(plan.arena_bytes);
  world.barrier();
}

std::string Session::description() const {
  if (world.size() == 1) return "1 rank on " + rank.backend->name();
  return fmt::format("{} ranks on {}, over {}", world.size(), rank.backend->name(), rank.communicator->name());
}

}  // namespace gptq
