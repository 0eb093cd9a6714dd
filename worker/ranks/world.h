#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

namespace gptq {

class Heartbeat;
class Watchdog;

inline constexpr int kExitFailure = 1;
inline constexpr int kExitBadInput = 2;
inline constexpr int kExitStopped = 75;  ///< The job was asked to stop, and the same command resumes it.

/// Logs why the process ends, and gives up on a log that hangs. A second thread that comes with another reason waits
/// for that end.
void log_last_words(int code, const std::string& message);

/// Such as "rank 2 (process 4711 on node7)".
std::string name_of_rank(int rank, int process, const std::string& host);

/// The processes of one job, and their collectives on host memory. Under a launcher this is MPI. Without one it is
/// this process alone, and MPI is never started. One thread calls the collectives, in the same order on all ranks.
class World {
 public:
  World();
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World();

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] bool is_root() const { return rank_ == 0; }
  /// The same number on all ranks that share memory.
  [[nodiscard]] int host() const { return host_; }
  [[nodiscard]] Watchdog& watchdog() const { return *watchdog_; }

  /// Gives every rank the root's text. The others sleep rather than spin while they wait, since the root may be
  /// downloading.
  [[nodiscard]] std::string broadcast(std::string text) const;
  /// Every rank's text, by rank.
  [[nodiscard]] std::vector<std::string> all_gather(const std::string& text) const;

  void barrier() const { static_cast<void>(all_gather({})); }

  // Bulk data, of any size.
  void broadcast(std::span<std::byte> bytes, int root) const;
  void sum(std::span<float> values) const;
  void send(std::span<const std::byte> bytes, int receiver) const;
  void receive(std::span<std::byte> bytes, int sender) const;

  /// Ends the whole job with this exit code. However many ranks fail, one message is logged.
  [[noreturn]] void fail(int code, const std::string& message) const;
  /// Ends the whole job at once, with the message unchanged. Any thread may call it.
  [[noreturn]] void end_now(int code, const std::string& message) const;

 private:
  void start_mpi();

  int rank_ = 0;
  int size_ = 1;
  int host_ = 0;
  std::unique_ptr<Watchdog> watchdog_;
  std::unique_ptr<Heartbeat> heartbeat_;  // only where there are several ranks
};

}  // namespace gptq
