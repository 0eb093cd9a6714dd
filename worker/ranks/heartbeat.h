#pragma once

#include <mpi.h>

#include <optional>
#include <string>
#include <thread>
#include <vector>

namespace gptq {

class Watchdog;
class World;

/// A thread on each rank that ends the whole job, with one message, when any rank fails, dies or freezes, or when
/// all ranks wait for each other.
/// It has a communicator of its own, so it goes on while the main thread computes or waits.
class Heartbeat {
 public:
  /// Every rank must make one, at the same point.
  Heartbeat(const World& world, int deadline_seconds);

  /// Ends the job on all ranks. Any thread may call it. The root logs the message, unless it is gone.
  [[noreturn]] void end_job(int code, const std::string& message) const;

 private:
  struct Peer {
    std::string host;
    int process = 0;
    int silent_ticks = 0;
    std::optional<std::int64_t> stuck_in;  ///< Which of its waits for the others is overdue, counted from the start.
  };

  void run(const std::stop_token& stop);
  void read_messages();
  void exchange_beats();
  void check_neighbour();
  void check_deadlock();
  [[noreturn]] void leave(int code) const;
  void send(int rank, int tag, const std::string& text) const;
  [[noreturn]] void report_lost(int rank, const std::string& how) const;
  [[noreturn]] void end_from_here(int code, const std::string& message) const;

  int rank_;
  Watchdog& watchdog_;
  MPI_Comm channel_{};
  std::vector<Peer> peers_;
  int deadline_seconds_;
  std::string beat_;              ///< This rank's `stuck_in`, or nothing.
  std::optional<int> neighbour_;  ///< A rank whose process this one can see.
  int neighbour_missing_ticks_ = 0;
  int ticks_ = 0;
  std::jthread thread_;
};

}  // namespace gptq
