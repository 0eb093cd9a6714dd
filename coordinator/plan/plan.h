#pragma once

#include <functional>

#include "coordinator/plan/resources.h"
#include "kernels/conformance/spot_check.h"
#include "kernels/core/error.h"
#include "model/description/architecture.h"
#include "model/description/tokens.h"
#include "worker/activations/streams.h"
#include "worker/ranks/watchdog.h"

namespace gptq {

/// A job as the planner sees it.
struct Workload {
  /// Runs the job's real code on a rehearsal back end. One layer of each kind is enough, as the others allocate the
  /// same.
  std::function<void(Worker, const Placement&)> rehearse;
  Index coordinator_bytes = 0;  ///< Host memory that only the root needs, beside its matrices.
  Index host_bytes = 0;         ///< Host memory that every rank needs, beside its matrices.
  /// For each chunk that the rank's samples make, what it takes in all streams together.
  std::vector<Index> chunk_bytes;
  std::string advice;  ///< What to tell the user if it does not fit.
};

struct Plan {
  Placement placement;
  Index arena_bytes = 0;  ///< The size of the block that Backend::reserve is asked for.
  Index gpu_bytes = 0;
  Index host_bytes = 0;
  Index scratch_bytes = 0;
  bool leaves_out_scores = false;  ///< The closing quality figures are left out, because the head would not fit.
  Allowance allowance;
  conformance::CallList calls;  ///< To be checked before the work, if the resources ask for that.

  /// Raises the needs to those of work that comes before or after.
  void cover(const Plan& other);
};

/// A job that does not fit. The message names the smallest budget that works.
class DoesNotFit : public InputError {
 public:
  DoesNotFit(const std::string& message, Index gpu, Index host) : InputError("{}", message), needs{gpu, host} {}

  std::pair<Index, Index> needs;  ///< The bytes that it names: of the GPU, or else of the host.
};

/// Plans work that is done one part after another. The last part's placement counts. If some do not fit, it throws for
/// the largest, so that the budget that is named works for all.
Plan plan_parts(const std::vector<std::function<Plan()>>& parts);

/// What the root holds for each of a model's linears: its entries in the tables of tensors, and in the reports.
Index bookkeeping_bytes(const Architecture& model);

/// Keeps as many activations on the device as the budgets allow, then on the host, and the rest on disk.
Plan make_plan(const Resources& resources, const Workload& workload);

/// Adds to the workload's `chunk_bytes`, for streams on their way through one model.
void add_chunks(Workload& workload, const Resources& resources, const Architecture& model, DType compute,
                const StreamSpecs& streams);

}  // namespace gptq
