#pragma once

#include <chrono>
#include <condition_variable>
#include <future>
#include <stop_token>
#include <thread>

namespace gptq {

/// Sleeps. Returns false, and at once, when the thread is asked to stop.
inline bool pause_for(std::chrono::nanoseconds time, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  return !std::condition_variable_any().wait_for(lock, stop, time, [&] { return stop.stop_requested(); });
}

/// For a process that is about to end: runs `action` on a thread that is left behind if it takes longer than `time`.
template <class Action>
void try_for(std::chrono::nanoseconds time, const Action& action) try {
  std::packaged_task<void()> task(action);
  const std::future<void> done = task.get_future();
  std::thread(std::move(task)).detach();
  done.wait_for(time);
} catch (const std::system_error&) {
  action();  // no thread could start, which may be just why the process ends
}

}  // namespace gptq
