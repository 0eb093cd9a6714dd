#include "worker/ranks/world.h"

#include <mpi.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "kernels/core/error.h"
#include "kernels/core/integers.h"
#include "storage/io/folder_lock.h"
#include "storage/io/pause.h"
#include "worker/ranks/heartbeat.h"
#include "worker/ranks/watchdog.h"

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

void refuse_separate_programs() {
  const char* tasks = std::getenv("SLURM_STEP_NUM_TASKS");
  if (tasks != nullptr && std::string_view(tasks) != "1" && std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr)
    throw InputError("srun started {} separate programs instead of one job. Use 'srun --mpi=pmix'.", tasks);
  for (const char* name : {"PMI_SIZE", "OMPI_COMM_WORLD_SIZE"}) {
    if (const char* count = std::getenv(name); count != nullptr && std::string_view(count) != "1")
      throw InputError(
          "the launcher started {} separate programs instead of one job. Use the mpirun of the MPI that gptq-dist was "
          "built with.",
          count);
  }
}

int patience_seconds() {
  const char* setting = std::getenv("GPTQ_RANK_TIMEOUT");
  if (setting == nullptr) return 60;
  char* end = nullptr;
  const long seconds = std::strtol(setting, &end, 10);
  if (*end != '\0' || seconds < 1 || seconds > 86400)
    throw InputError("GPTQ_RANK_TIMEOUT is '{}', but must be from 1 to 86400 seconds", setting);
  return static_cast<int>(seconds);
}

}  // namespace

void log_last_words(int code, const std::string& message) {
  static std::mutex only_once;
  only_once.lock();
  try_for(5s, [=] { spdlog::log(code == kExitStopped ? spdlog::level::info : spdlog::level::err, "{}", message); });
}

std::string name_of_rank(int rank, int process, const std::string& host) {
  return fmt::format("rank {} (process {} on {})", rank, process, host);
}

World::World() {
  if (has_launcher()) start_mpi();
  if (size_ == 1) refuse_separate_programs();
  const int patience = std::stoi(broadcast(is_root() ? std::to_string(patience_seconds()) : ""));
  watchdog_ = std::make_unique<Watchdog>(patience, size_ == 1, [this](const std::string& fault) {
    end_now(kExitFailure, fmt::format("{} {}", name_of_rank(rank_, getpid(), host_name()), fault));
  });
  if (size_ > 1) heartbeat_ = std::make_unique<Heartbeat>(*this, patience);
}

void World::start_mpi() {
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided);
  if (provided != MPI_THREAD_MULTIPLE) throw Error("this MPI library lacks MPI_THREAD_MULTIPLE");
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  MPI_Comm_size(MPI_COMM_WORLD, &size_);
  MPI_Comm neighbours{};
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &neighbours);
  MPI_Allreduce(&rank_, &host_, 1, MPI_INT, MPI_MIN, neighbours);
  MPI_Comm_free(&neighbours);
}

World::~World() {
  if (!has_launcher()) return;
  barrier();  // the heartbeat must last until no rank can fail any more
  heartbeat_.reset();
  watchdog_.reset();
  MPI_Finalize();
}

std::string World::broadcast(std::string text) const {
  if (size_ == 1) return text;
  const Wait wait(Awaited::ranks);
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
  const Wait wait(Awaited::ranks);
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
    const Wait wait(Awaited::ranks);
    MPI_Bcast(&bytes[piece.begin], static_cast<int>(piece.size()), MPI_BYTE, root, MPI_COMM_WORLD);
  }
}

void World::sum(std::span<float> values) const {
  if (size_ == 1) return;
  for (const Range piece : pieces_of({0, std::ssize(values)}, kLargestMessage / Index{sizeof(float)})) {
    const Wait wait(Awaited::ranks);
    MPI_Allreduce(MPI_IN_PLACE, &values[piece.begin], static_cast<int>(piece.size()), MPI_FLOAT, MPI_SUM,
                  MPI_COMM_WORLD);
  }
}

void World::send(std::span<const std::byte> bytes, int receiver) const {
  for (const Range piece : pieces_of({0, std::ssize(bytes)}, kLargestMessage)) {
    const Wait wait(Awaited::ranks);
    MPI_Send(&bytes[piece.begin], static_cast<int>(piece.size()), MPI_BYTE, receiver, 0, MPI_COMM_WORLD);
  }
}

void World::receive(std::span<std::byte> bytes, int sender) const {
  for (const Range piece : pieces_of({0, std::ssize(bytes)}, kLargestMessage)) {
    const Wait wait(Awaited::ranks);
    MPI_Recv(&bytes[piece.begin], static_cast<int>(piece.size()), MPI_BYTE, sender, 0, MPI_COMM_WORLD,
             MPI_STATUS_IGNORE);
  }
}

void World::fail(int code, const std::string& message) const {
  if (is_root()) end_now(code, message);
  // If the root has met the same fault, it first finishes the file that it is writing, and reports the fault itself.
  std::this_thread::sleep_for(2s);
  end_now(code, fmt::format("rank {}: {}", rank_, message));
}

void World::end_now(int code, const std::string& message) const {
  if (heartbeat_) heartbeat_->end_job(code, message);
  log_last_words(code, message);
  watchdog_->abort_link();
  std::_Exit(code);
}

}  // namespace gptq
