#include "worker/ranks/watchdog.h"

#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include "kernels/core/error.h"
#include "storage/io/pause.h"

namespace gptq {
namespace {

using namespace std::chrono_literals;

/// NFS and Lustre hold all requests for a minute or two while a server restarts.
constexpr int kPatiencesForFiles = 3;
/// A link also fails when a rank leaves it, and that rank's own reason is the better message.
constexpr int kTicksBeforeLinkFault = 4 * kTicksPerSecond;

/// Whether writing to the log would block, as behind a pager or after Ctrl-S.
bool is_output_held() {
  std::array<pollfd, 2> outputs{{{STDOUT_FILENO, POLLOUT, 0}, {STDERR_FILENO, POLLOUT, 0}}};
  return poll(outputs.data(), outputs.size(), 0) < std::ssize(outputs);
}

}  // namespace

Watchdog::Watchdog(int patience_seconds, bool is_alone, std::function<void(const std::string&)> end_job)
    : patience_seconds_(patience_seconds), is_alone_(is_alone), end_job_(std::move(end_job)) {
  pthread_getcpuclockid(pthread_self(), &main_thread_clock_);
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

void Watchdog::allow(Allowance allowance) {
  const std::scoped_lock lock(mutex_);
  allowance_ = allowance;
}

void Watchdog::watch(std::shared_ptr<Link> link) {
  const std::scoped_lock lock(mutex_);
  link_ = std::move(link);
}

std::optional<int> Watchdog::overdue_seconds() const {
  const std::scoped_lock lock(mutex_);
  return overdue_seconds_;
}

void Watchdog::abort_link() {
  const std::scoped_lock lock(mutex_);
  if (!link_) return;
  Activity::of_process().freeze();
  try_for(2s, [link = link_] { link->abort(); });  // a hung device may hang the abort too
}

void Watchdog::run(const std::stop_token& stop) {
  while (pause_for(kTick, stop)) {
    if (const std::string fault = tick(); !fault.empty()) end_job_(fault);
  }
}

Index Watchdog::progress(std::optional<Awaited> awaited) const {
  const Index waits_ended = activity_.ended(Awaited::device) + activity_.ended(Awaited::ranks);
  if (awaited) return waits_ended;  // CUDA and MPI spin, so their time on the CPU means nothing
  timespec spent{};
  clock_gettime(main_thread_clock_, &spent);
  return waits_ended + activity_.pulses() + spent.tv_sec * std::nano::den + spent.tv_nsec;
}

std::string Watchdog::tick() {
  const std::scoped_lock lock(mutex_);
  if (const std::string fault = link_ ? link_->fault() : ""; !fault.empty() && ++faulty_ticks_ > kTicksBeforeLinkFault)
    return "has lost its link to the other ranks: " + fault;

  // A device that is inside a collective is held up by the ranks, whatever the host waits for.
  std::optional<Awaited> awaited;
  if (activity_.waits_for(Awaited::device)) awaited = Awaited::device;
  if (activity_.waits_for(Awaited::ranks)) awaited = Awaited::ranks;
  const Index now = progress(awaited);
  const bool has_moved = std::exchange(last_progress_, now) != now;
  const bool waits_for_user = !awaited && (activity_.waits_for(Awaited::input) || is_output_held());
  idle_ticks_ = has_moved || waits_for_user ? 0 : idle_ticks_ + 1;

  const int seconds = idle_ticks_ / kTicksPerSecond;
  const double deadline = !awaited                     ? kPatiencesForFiles * patience_seconds_ + allowance_.disk
                          : awaited == Awaited::device ? patience_seconds_ + allowance_.device
                                                       : patience_seconds_ + allowance_.device + allowance_.disk;
  overdue_seconds_.reset();
  if (seconds < deadline) return "";
  if (!awaited) return fmt::format("has waited {} s for a file system", seconds);
  if (awaited == Awaited::device) return fmt::format("has waited {} s for its GPU", seconds);
  if (is_alone_) return fmt::format("has waited {} s in a collective", seconds);
  overdue_seconds_ = seconds;
  return "";
}

}  // namespace gptq
