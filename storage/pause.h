#pragma once

#include <chrono>
#include <condition_variable>
#include <stop_token>

namespace gptq {

/// Sleeps. Returns false, and at once, when the thread is asked to stop.
inline bool pause_for(std::chrono::nanoseconds time, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  return !std::condition_variable_any().wait_for(lock, stop, time, [&] { return stop.stop_requested(); });
}

}  // namespace gptq
