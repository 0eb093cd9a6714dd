#include "coordinator/job/stop_requests.h"

// Boost 1.74 uses std::exchange without including it.
#include <utility>

#include <spdlog/spdlog.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <mutex>
#include <optional>
#include <thread>

namespace gptq {
namespace {

namespace asio = boost::asio;
using namespace std::chrono_literals;
using Duration = std::chrono::milliseconds;

// Slurm kills 30 s after its SIGTERM, and by default ends a job 60 s after its warning.
constexpr Duration kPatience = 10s;
constexpr Duration kPatienceAfterWarning = 45s;
constexpr Duration kMarginBeforeEnd = 60s;

void mask_stop_signals(int how) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1}) sigaddset(&signals, signal);
  pthread_sigmask(how, &signals, nullptr);
}

/// The time until Slurm ends the job. Empty outside Slurm, and if that time has passed, which means that the limit was
/// raised.
std::optional<Duration> time_left_in_slurm_job() {
  const char* setting = std::getenv("SLURM_JOB_END_TIME");
  const std::time_t end = setting == nullptr ? 0 : std::strtoll(setting, nullptr, 10);
  constexpr std::time_t kYear = std::time_t{365} * 86400;
  if (end <= std::time(nullptr) || end > std::time(nullptr) + kYear) return std::nullopt;
  return std::chrono::duration_cast<Duration>(std::chrono::system_clock::from_time_t(end) -
                                              std::chrono::system_clock::now());
}

}  // namespace

void hold_stop_signals() {
  mask_stop_signals(SIG_BLOCK);
}

void release_stop_signals() {
  mask_stop_signals(SIG_UNBLOCK);
}

class StopRequests::Listener {
 public:
  explicit Listener(const World& world) : world_(world) {
    await_signal();
    if (const auto left = time_left_in_slurm_job()) {
      const Duration margin = std::min(kMarginBeforeEnd, *left / 4);
      job_end_.expires_after(*left - margin);
      job_end_.async_wait([this, margin](auto /*error*/) { request("the job's time limit", margin * 3 / 4); });
    }
    // Only this thread takes the signals, so they interrupt no other's system calls.
    thread_ = std::jthread([this] {
      release_stop_signals();
      events_.run();
    });
  }

  ~Listener() { events_.stop(); }

  std::string reason() const {
    const std::scoped_lock lock(mutex_);
    return reason_;
  }

  std::atomic<bool> expects_layers = false;

 private:
  void await_signal() {
    signals_.async_wait([this](auto /*error*/, int signal) {
      if (signal == SIGUSR1) request("SIGUSR1", kPatienceAfterWarning);
      if (signal == SIGTERM) request("SIGTERM", kPatience);
      if (signal == SIGINT) request("SIGINT", reason().empty() ? kPatience : 0s);
      await_signal();
    });
  }

  void request(const std::string& reason, Duration patience) {
    if (!expects_layers) patience = 0s;
    const auto deadline = std::chrono::steady_clock::now() + patience;
    const std::scoped_lock lock(mutex_);
    if (!reason_.empty() && give_up_.expiry() <= deadline) return;
    if (patience > 0s) spdlog::info("Stopping for {} when this layer is done, or in {} s", reason, patience / 1s);
    reason_ = reason;
    give_up_.expires_at(deadline);
    give_up_.async_wait([this, reason](auto replaced) {
      if (!replaced) world_.end_now(kExitStopped, fmt::format("Stopped for {}. The same command resumes.", reason));
    });
  }

  const World& world_;
  mutable std::mutex mutex_;
  std::string reason_;
  asio::io_context events_;
  asio::signal_set signals_{events_, SIGINT, SIGTERM, SIGUSR1};
  asio::steady_timer job_end_{events_};
  asio::steady_timer give_up_{events_};
  std::jthread thread_;
};

StopRequests::StopRequests(const World& world) : world_(world), listener_(std::make_unique<Listener>(world)) {}

StopRequests::~StopRequests() = default;

void StopRequests::expect_layers() {
  listener_->expects_layers = true;
}

std::string StopRequests::agree() const {
  return std::ranges::max(world_.all_gather(listener_->reason()));
}

}  // namespace gptq
