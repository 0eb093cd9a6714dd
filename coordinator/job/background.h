#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <thread>
#include <vector>

namespace gptq {

/// Threads that read or write files while the main one computes. Tasks start in the order they are posted, and the
/// destructor waits for them all. Boost's thread pool would hang if one of its threads could not start.
class Background {
 public:
  explicit Background(int threads);

  /// The future passes on what the task throws.
  std::future<void> post(std::function<void()> task);

 private:
  void work(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::deque<std::packaged_task<void()>> tasks_;
  std::vector<std::jthread> threads_;  // last, so that they are joined first
};

}  // namespace gptq
