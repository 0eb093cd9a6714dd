#include "coordinator/job/background.h"

namespace gptq {

Background::Background(int threads) {
  for (int i = 0; i < threads; ++i) threads_.emplace_back(std::bind_front(&Background::work, this));
}

std::future<void> Background::post(std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  posted_.notify_one();
  return tasks_.emplace_back(std::move(task)).get_future();
}

void Background::work(const std::stop_token& stop) {
  for (std::unique_lock lock(mutex_); posted_.wait(lock, stop, [&] { return !tasks_.empty(); }); lock.lock()) {
    std::packaged_task<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
  }
}

}  // namespace gptq
