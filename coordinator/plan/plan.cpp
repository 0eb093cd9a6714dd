#include "coordinator/plan/plan.h"

#include <numeric>
#include <ranges>

#include "coordinator/cli/units.h"
#include "kernels/rehearsal/rehearsal_backend.h"
#include "storage/io/file.h"

namespace gptq {
namespace {

// What the libraries take beside our own matrices. The CPU's figures are measured, with a margin. The GPU's are
// allowances for CUDA's context, cuBLAS, cuSOLVER and NCCL.
constexpr Index kProgramBytes = 64 * kMiB;
constexpr Index kMpiBytes = 48 * kMiB;
constexpr Index kBytesPerThread = 12 * kMiB;
constexpr Index kBytesForWideRows = 24 * kMiB;  // each thread's buffers grow with the model's width
constexpr Index kBytesForEachLinear = 9216;
constexpr Index kBytesForEachToken = 16;   // a stream's own copy of its ids, and the job's
constexpr Index kBytesForEachChoice = 24;  // of an expert by a token
constexpr Index kCudaHostBytes = 1536 * kMiB;
constexpr Index kCudaDeviceBytes = 768 * kMiB;
constexpr Index kNcclDeviceBytes = 512 * kMiB;

// Far below what any card or disk does, for the watchdog's deadlines.
constexpr double kSlowFlops = 10e12;
constexpr double kSlowFlopsWithoutBf16 = 2e12;
constexpr double kSlowDiskBytesPerSecond = 10e6;

constexpr Index kEverything = std::numeric_limits<Index>::max();

Plan cost_of(const Resources& resources, const Workload& workload, const Placement& placement,
             conformance::CallList* calls = nullptr) {
  RehearsalBackend backend(resources.traits, calls);
  Communicator ranks(resources.rank, resources.ranks);
  workload.rehearse({backend, ranks}, placement);

  Plan plan{placement, backend.peak_bytes()};
  plan.host_bytes = kProgramBytes + (resources.ranks > 1 ? kMpiBytes : 0) + backend.peak_host_bytes() +
                    workload.host_bytes + (ranks.is_root() ? workload.coordinator_bytes : 0);
  if (resources.traits.kind == DeviceKind::cpu) {
    plan.host_bytes +=
        plan.arena_bytes + resources.threads * (kBytesPerThread + std::min(plan.arena_bytes / 128, kBytesForWideRows));
  } else {
    plan.host_bytes += kCudaHostBytes;
    plan.gpu_bytes = plan.arena_bytes + kCudaDeviceBytes + (resources.ranks > 1 ? kNcclDeviceBytes : 0);
  }
  // The host waits at most for all that a rehearsal queues, or for the layers that the root has on their way.
  const double slow_flops = resources.traits.fast_bf16 ? kSlowFlops : kSlowFlopsWithoutBf16;
  plan.allowance = {.device = plan.gpu_bytes > 0 ? backend.flops() * resources.ranks_on_device / slow_flops : 0,
                    .disk = static_cast<double>(workload.coordinator_bytes) / kSlowDiskBytesPerSecond};
  return plan;
}

/// The largest count up to `most` that fits, or zero. `most` is tried apart, because it needs no staging buffers.
Index most_that_fit(Index most, const std::function<bool(Index)>& fits) {
  if (fits(most)) return most;
  Index low = 0;
  for (Index high = most - 1; low < high;) {
    const Index middle = (low + high + 1) / 2;
    if (fits(middle))
      low = middle;
    else
      high = middle - 1;
  }
  return low;
}

Plan place_activations(const Resources& resources, const Workload& workload) {
  const Index chunks = std::ssize(workload.chunk_bytes);
  const bool on_gpu = resources.traits.kind != DeviceKind::cpu;
  const auto cost = [&](Index on_device, Index on_host) { return cost_of(resources, workload, {on_device, on_host}); };
  const auto fits_gpu = [&](const Plan& plan) { return plan.gpu_bytes <= resources.gpu_budget; };
  const auto fits_host = [&](const Plan& plan) { return plan.host_bytes <= resources.host_budget; };

  Plan resident = cost(chunks, 0);
  if (fits_gpu(resident) && fits_host(resident)) return resident;

  const Index on_device =
      most_that_fit(chunks, [&](Index count) { return on_gpu ? fits_gpu(cost(count, 0)) : fits_host(cost(count, 0)); });
  const Index on_host =
      on_gpu ? most_that_fit(chunks - on_device, [&](Index count) { return fits_host(cost(on_device, count)); }) : 0;
  Plan plan = cost(on_device, on_host);
  const auto refusal = [&](const char* place, Index budget, Index least) {
    return fmt::format("the job does not fit in {} of {} memory. The smallest budget that works is --{}-memory {}.{}",
                       format_size(budget), place, lower_case(place), format_size(least),
                       workload.advice.empty() ? "" : ' ' + workload.advice);
  };
  if (!fits_gpu(plan)) {
    const Index least = std::min(plan.gpu_bytes, resident.gpu_bytes);
    throw DoesNotFit(refusal("GPU", resources.gpu_budget, least), least, 0);
  }
  if (!fits_host(plan)) {
    const Index least = std::min(plan.host_bytes, (on_gpu ? cost(on_device, kEverything) : resident).host_bytes);
    throw DoesNotFit(refusal("host", resources.host_budget, least), 0, least);
  }
  plan.scratch_bytes = std::reduce(workload.chunk_bytes.begin() + on_device + on_host, workload.chunk_bytes.end());
  plan.placement.scratch = resources.scratch;
  return plan;
}

}  // namespace

Plan make_plan(const Resources& resources, const Workload& workload) {
  Plan plan = place_activations(resources, workload);
  if (resources.checks_device)
    cost_of(resources, workload, {plan.placement.device_chunks, plan.placement.host_chunks}, &plan.calls);
  return plan;
}

Plan plan_parts(const std::vector<std::function<Plan()>>& parts) {
  Plan all;
  std::optional<DoesNotFit> largest;
  for (const auto& part : parts) {
    try {
      Plan plan = part();
      plan.cover(all);
      all = std::move(plan);
    } catch (const DoesNotFit& refusal) {
      if (!largest || refusal.needs > largest->needs) largest = refusal;
    }
  }
  if (largest) throw DoesNotFit(*largest);
  return all;
}

Index bookkeeping_bytes(const Architecture& model) {
  Index linears = 0;
  for (const Stage& stage : model.all_stages()) linears += std::ssize(stage.linears);
  return linears * kBytesForEachLinear;
}

void Plan::cover(const Plan& other) {
  calls.merge(other.calls);
  arena_bytes = std::max(arena_bytes, other.arena_bytes);
  gpu_bytes = std::max(gpu_bytes, other.gpu_bytes);
  host_bytes = std::max(host_bytes, other.host_bytes);
  scratch_bytes = std::max(scratch_bytes, other.scratch_bytes);
}

void add_chunks(Workload& workload, const Resources& resources, const Architecture& model, DType compute,
                const StreamSpecs& streams) {
  for (const StreamSpec& stream : streams) {
    if (stream.samples == nullptr) continue;
    const auto chunks =
        stream.shape.chunks(*stream.samples, Communicator(resources.rank, resources.ranks), resources.traits);
    workload.host_bytes +=
        token_count(*stream.samples) * (kBytesForEachToken + model.largest_router().chosen * kBytesForEachChoice);
    const auto widths = store_widths(model, stream.shape);
    const Index row_bytes = widths[kResidual] * size_of(DType::f32) +
                            std::reduce(widths.begin() + kFirstBranch, widths.end()) * size_of(compute);
    workload.chunk_bytes.resize(std::max(workload.chunk_bytes.size(), chunks.size()));
    for (auto [bytes, chunk] : std::views::zip(workload.chunk_bytes, chunks))
      bytes += std::ssize(chunk.tokens) * row_bytes;
  }
}

}  // namespace gptq
