#include <set>

#include "coordinator/cli/units.h"
#include "coordinator/commands/cluster_faults.h"
#include "coordinator/commands/commands.h"
#include "coordinator/job/session.h"
#include "coordinator/plan/machine_rates.h"
#include "kernels/conformance/conformance.h"

namespace gptq {
namespace {

/// Collective: prints one line, and returns whether every rank passed.
bool report(const World& world, const std::string& name, const std::function<void()>& check) {
  std::string failure;
  try {
    check();
  } catch (const std::exception& error) {
    failure = fmt::format("rank {}: {}", world.rank(), error.what());
  }
  std::vector<std::string> failures = world.all_gather(failure);
  std::erase(failures, "");
  if (world.is_root())
    fmt::print("{:<8}{}{}\n", failures.empty() ? "ok" : "FAILED", name,
               failures.empty() ? "" : ": " + failures.front());
  static_cast<void>(std::fflush(stdout));  // the next check may take the process down
  return failures.empty();
}

/// Collective: prints what may slow a job or stop it, but would not make it wrong.
void report_faults(const Session& session) {
  std::set<std::string> faults;
  for (const std::string& of_rank : session.world.all_gather(
           Json(find_faults(look_around(session))).dump(-1, ' ', false, Json::error_handler_t::replace)))
    faults.merge(Json::parse(of_rank).get<std::set<std::string>>());
  if (!session.world.is_root()) return;
  for (const std::string& fault : faults) fmt::print("{:<8}{}\n", "WARNING", fault);
  if (faults.empty()) fmt::print("{:<8}cores, /dev/shm and disks\n", "ok");
}

}  // namespace

void run(const World& world, const DoctorOptions& options) {
  const Session session(world, options.machine);
  Backend& backend = *session.rank.backend;
  const DType compute = backend.traits().compute_type(DType::bf16);
  const MachineRates rates = measure_rates(backend, compute);
  const std::string gpu_memory =
      backend.free_memory() ? fmt::format(" and {} of GPU", format_size(session.resources.gpu_budget)) : "";
  const std::string summary = fmt::format(
      "rank {}: {}; {} of host{} memory; {:.0f} GFLOP/s in {}, {:.0f} in exact float32", world.rank(), backend.name(),
      format_size(session.resources.host_budget), gpu_memory, rates.compute / 1e9, name_of(compute), rates.f32 / 1e9);
  const std::vector<std::string> summaries = world.all_gather(summary);
  if (world.is_root()) fmt::print("gptq-dist {}\n{}\n", GPTQ_VERSION, fmt::join(summaries, "\n"));
  static_cast<void>(std::fflush(stdout));

  backend.reserve(conformance::kDeviceBytes);
  int failed = 0;
  for (const conformance::Check& check : conformance::all_checks())
    failed += report(world, check.name, [&] { check.run(backend); }) ? 0 : 1;

  // NCCL is tried on a lone GPU too, as that is where people check an installation before they ask for more.
  std::unique_ptr<Communicator> lone_nccl;
  const bool tries_nccl = world.size() == 1 && backend.traits().kind == DeviceKind::cuda;
  if (world.size() > 1 || tries_nccl) {
    const auto check = [&] {
      if (tries_nccl) lone_nccl = make_nccl_communicator(world, backend);
      check_collectives({backend, tries_nccl ? *lone_nccl : *session.rank.communicator});
    };
    failed +=
        report(world, "collectives over " + (tries_nccl ? "NCCL" : session.rank.communicator->name()), check) ? 0 : 1;
  }
  report_faults(session);
  static_cast<void>(std::fflush(stdout));
  if (failed > 0) throw Error("{} check{} failed", failed, failed == 1 ? "" : "s");
}

}  // namespace gptq
