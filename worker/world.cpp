#include "worker/world.h"

#include <mpi.h>
#include <spdlog/spdlog.h>

#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "kernels/error.h"
#include "kernels/integers.h"

// MPI's default error handler ends the job, so its calls are not checked.

namespace gptq {
namespace {

using namespace std::chrono_literals;

/// Counts are ints, and libraries have overflowed inside on 2 GiB. Small pieces also keep their buffers small.
constexpr Index kLargestMessage = 32 * kMiB;

bool has_launcher() {
  return std::ranges::any_of(std::initializer_list<const char*>{"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"},
                             [](const char* name) { return std::getenv(name) != nullptr; });
}

[[noreturn]] void abort_with(int code, const std::string& message) {
  static std::mutex only_once;
  only_once.lock();
  spdlog::error("{}", message);
  MPI_Abort(MPI_COMM_WORLD, code);
  std::_Exit(code);
}

}  // namespace

/// Carries a rank's last words to the root, where a thread listens while the main one computes or waits.
class World::FailureChannel {
 public:
  explicit FailureChannel(bool listens) {
    MPI_Comm_dup(MPI_COMM_WORLD, &channel_);
    if (listens) listener_ = std::jthread([this](const std::stop_token& stop) { listen(stop); });
  }

  [[noreturn]] void report(int code, const std::string& message) const {
    MPI_Send(message.data(), static_cast<int>(message.size()), MPI_CHAR, 0, code, channel_);
    std::this_thread::sleep_for(10s);  // the root ends the job long before, unless it is gone
    abort_with(code, message);
  }

 private:
  void listen(const std::stop_token& stop) const {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any pause;
    while (!pause.wait_for(lock, stop, 100ms, [&] { return stop.stop_requested(); })) {
      int arrived = 0;
      MPI_Status status;
      MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, channel_, &arrived, &status);
      if (arrived == 0) continue;
      int length = 0;
      MPI_Get_count(&status, MPI_CHAR, &length);
      std::string message(length, ' ');
      MPI_Recv(message.data(), length, MPI_CHAR, status.MPI_SOURCE, status.MPI_TAG, channel_, MPI_STATUS_IGNORE);
      std::this_thread::sleep_for(2s);  // if the root has met the same fault, it first finishes the file it is writing
      abort_with(status.MPI_TAG, fmt::format("rank {}: {}", status.MPI_SOURCE, message));
    }
  }

  MPI_Comm channel_{};
  std::jthread listener_;
};

World::World() {
  if (!has_launcher()) {
    const char* tasks = std::getenv("SLURM_STEP_NUM_TASKS");
    if (tasks != nullptr && std::string_view(tasks) != "1") {
      throw InputError("srun started {} separate programs instead of one job. Use 'srun --mpi=pmix'.", tasks);
    }
    return;
  }
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided);
  if (provided != MPI_THREAD_MULTIPLE) abort_with(1, "this MPI library lacks MPI_THREAD_MULTIPLE");
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  MPI_Comm_size(MPI_COMM_WORLD, &size_);
  MPI_Comm neighbours{};
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &neighbours);
  MPI_Allreduce(&rank_, &host_, 1, MPI_INT, MPI_MIN, neighbours);
  MPI_Comm_free(&neighbours);
  failures_ = std::make_unique<FailureChannel>(is_root() && size_ > 1);
}

World::~World() {
  if (!failures_) return;
  barrier();  // the root must listen until no rank can fail any more
  failures_.reset();
  MPI_Finalize();
}

std::string World::broadcast(std::string text) const {
  if (size_ == 1) return text;
  Index length = std::ssize(text);
  MPI_Request request{};
  MPI_Ibcast(&length, 1, MPI_INT64_T, 0, MPI_COMM_WORLD, &request);
  for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && done == 0;) {
    std::this_thread::sleep_for(1ms);
  }
  text.resize(length);
  broadcast(std::as_writable_bytes(std::span(text)), 0);
  return text;
}

std::vector<std::string> World::all_gather(const std::string& text) const {
  if (size_ == 1) return {text};
  const Index length = std::ssize(text);
  std::vector<Index> lengths(size_);
  MPI_Allgather(&length, 1, MPI_INT64_T, lengths.data(), 1, MPI_INT64_T, MPI_COMM_WORLD);
  std::vector<std::string> texts;
  for (int sender = 0; sender < size_; ++sender) {
    std::string& received = texts.emplace_back(sender == rank_ ? text : std::string(lengths[sender], ' '));
    broadcast(std::as_writable_bytes(std::span(received)), sender);
  }
  return texts;
}

void World::broadcast(std::span<std::byte> bytes, int root) const {
  if (size_ == 1) return;
  for (const Range piece : pieces_of({0, std::ssize(bytes)}, kLargestMessage)) {
    MPI_Bcast(&bytes[piece.begin], static_cast<int>(piece.size()), MPI_BYTE, root, MPI_COMM_WORLD);
  }
}

void World::sum(std::span<float> values) const {
  if (size_ == 1) return;
  for (const Range piece : pieces_of({0, std::ssize(values)}, kLargestMessage / Index{sizeof(float)})) {
    MPI_Allreduce(MPI_IN_PLACE, &values[piece.begin], static_cast<int>(piece.size()), MPI_FLOAT, MPI_SUM,
                  MPI_COMM_WORLD);
  }
}

void World::fail(int code, const std::string& message) const {
  if (size_ > 1 && !is_root()) failures_->report(code, message);
  if (size_ > 1) abort_with(code, message);
  spdlog::error("{}", message);
  if (failures_) MPI_Finalize();
  std::_Exit(code);
}

}  // namespace gptq
