#pragma once

#include <chrono>
#include <ctime>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include "kernels/core/activity.h"
#include "worker/ranks/link.h"

namespace gptq {

/// The threads that watch a job count time in their own ticks, so a job that is suspended as a whole is never late.
inline constexpr std::chrono::milliseconds kTick{100};
inline constexpr int kTicksPerSecond = std::chrono::seconds(1) / kTick;

/// How long a job's plan may keep a sound rank waiting at a stretch, in seconds.
struct Allowance {
  double device = 0;
  double disk = 0;
};

/// A thread on each rank that ends the job when the rank has got nowhere for too long: its device does not return, its
/// link has failed, or it is asleep in the file system. A rank that computes on the CPU is never late.
class Watchdog {
 public:
  /// `end_job` gets words such as "has waited 60 s for its GPU", and does not return. The calling thread is the one
  /// that is watched.
  Watchdog(int patience_seconds, bool is_alone, std::function<void(const std::string&)> end_job);

  /// Extends the deadlines from now on, by what the plan allows.
  void allow(Allowance allowance);
  void watch(std::shared_ptr<Link> link);

  /// How long this rank has waited for the others, once that is past its deadline. That is a fault only if they all
  /// have, since a rank may be busy for hours with work of its own.
  [[nodiscard]] std::optional<int> overdue_seconds() const;

  /// Aborts a running collective so that the process can end. The main thread gets no further.
  void abort_link();

 private:
  void run(const std::stop_token& stop);
  /// Returns the fault, if there is one.
  std::string tick();
  /// A number that changes whenever the rank gets on with what it waits for, or else with its own work.
  [[nodiscard]] Index progress(std::optional<Awaited> awaited) const;

  const Activity& activity_ = Activity::of_process();
  int patience_seconds_;
  bool is_alone_;
  std::function<void(const std::string&)> end_job_;
  clockid_t main_thread_clock_{};

  mutable std::mutex mutex_;
  Allowance allowance_;
  std::shared_ptr<Link> link_;
  Index last_progress_ = 0;
  int idle_ticks_ = 0;
  int faulty_ticks_ = 0;
  std::optional<int> overdue_seconds_;
  std::jthread thread_;
};

}  // namespace gptq
