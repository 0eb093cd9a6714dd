#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

#include "kernels/core/index.h"

namespace gptq {

/// What a process may wait for while it spins, or with no deadline. Any other wait shows as time spent asleep.
enum class Awaited : std::uint8_t {
  device,
  ranks,
  input,  ///< From a pipe, which may take as long as its writer likes.
};

/// What this process waits for, and how far it has got. Any thread may report to it, and the watchdog reads it.
class Activity {
 public:
  /// Modules are handed this object, as each would otherwise have its own.
  static Activity& of_process();

  void begin(Awaited what) { ++of(what).begun; }
  void end(Awaited what) { ++of(what).ended; }
  [[nodiscard]] Index begun(Awaited what) const { return of(what).begun; }
  [[nodiscard]] Index ended(Awaited what) const { return of(what).ended; }
  [[nodiscard]] bool waits_for(Awaited what) const { return ended(what) != begun(what); }

  /// A sign of life from long work on files or downloads, during which the main thread may be asleep.
  void pulse() { ++pulses_; }
  [[nodiscard]] Index pulses() const { return pulses_; }

  /// From now on no Wait ends. Aborted collectives release the device with garbage, which must not be taken for
  /// a result.
  void freeze() { frozen_ = true; }
  [[nodiscard]] bool is_frozen() const { return frozen_; }

 private:
  struct Waits {
    std::atomic<Index> begun = 0;
    std::atomic<Index> ended = 0;
  };

  Waits& of(Awaited what) { return waits_[std::to_underlying(what)]; }
  [[nodiscard]] const Waits& of(Awaited what) const { return waits_[std::to_underlying(what)]; }

  std::array<Waits, 3> waits_;
  std::atomic<Index> pulses_ = 0;
  std::atomic<bool> frozen_ = false;
};

/// Marks a scope in which the calling thread may block.
class Wait {
 public:
  explicit Wait(Awaited what, Activity& activity = Activity::of_process()) : what_(what), activity_(activity) {
    activity.begin(what);
  }
  Wait(const Wait&) = delete;
  Wait& operator=(const Wait&) = delete;
  ~Wait() {
    while (activity_.is_frozen()) std::this_thread::sleep_for(std::chrono::seconds(1));
    activity_.end(what_);
  }

 private:
  Awaited what_;
  Activity& activity_;
};

}  // namespace gptq
