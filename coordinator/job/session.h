#pragma once

#include <set>

#include "coordinator/plan/plan.h"
#include "model/description/json.h"

namespace gptq {

/// What every command that computes starts from: this rank, opened and measured. Making one is collective.
struct Session {
  Session(const World& all, const MachineOptions& options);

  /// Collective: runs `produce` on the root, which alone touches files, and gives every rank the result.
  template <class Produce>
  auto from_root(Produce produce) const {
    const std::string text = world.broadcast(world.is_root() ? OrderedJson(produce()).dump() : "");
    return OrderedJson::parse(text).get<decltype(produce())>();
  }

  /// Collective: gives every rank the root's samples. They go in binary, as JSON would take ten times the memory.
  [[nodiscard]] Samples samples_from_root(Samples samples) const;

  /// Collective: takes what the plan needs, checks the device, and waits until every rank has.
  void commit_to(const Plan& plan) const;
  /// Reserves the plan's memory, and spot-checks those of its calls that have not passed before. Throws if one fails.
  void check_device(const Plan& plan) const;

  /// Such as "2 ranks on NVIDIA H100 (sm_90), over NCCL".
  [[nodiscard]] std::string description() const;

  const World& world;
  Rank rank;
  Resources resources;
  mutable bool uses_scratch = false;
  mutable std::set<std::string> checked_calls;
};

}  // namespace gptq
