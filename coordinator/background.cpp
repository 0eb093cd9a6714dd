#include "coordinator/background.h"

// Boost 1.74 uses std::exchange without including it.
#include <utility>

#include <boost/asio/packaged_task.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

namespace gptq {

Background::Background(int threads) : pool_(std::make_unique<boost::asio::thread_pool>(threads)) {}

Background::~Background() {
  pool_->join();
}

std::future<void> Background::post(std::function<void()> task) {
  return boost::asio::post(*pool_, std::packaged_task<void()>(std::move(task)));
}

}  // namespace gptq
