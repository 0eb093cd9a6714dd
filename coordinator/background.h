#pragma once

#include <functional>
#include <future>
#include <memory>

namespace boost::asio {
class thread_pool;
}

namespace gptq {

/// Threads that read or write files while the main one computes. Tasks start in the order they are posted.
class Background {
 public:
  explicit Background(int threads);
  /// Waits for every task.
  ~Background();

  /// The future passes on what the task throws.
  std::future<void> post(std::function<void()> task);

 private:
  std::unique_ptr<boost::asio::thread_pool> pool_;
};

}  // namespace gptq
