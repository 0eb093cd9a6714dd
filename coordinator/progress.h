#pragma once

#include <string>

namespace gptq {

/// Sends the log to standard error. Ranks other than the root report only what ends the job.
void start_logging(bool is_root);

/// Waits, a second at most, until a pipe's reader has taken the log. If it is amid a long one when the result comes,
/// Open MPI 5.0's mpirun moves parts of lines from either stream to the other.
void await_log_reader();

/// How far a task is, and the time left: one live line on a terminal, and now and then a plain one in a batch log.
class Progress {
 public:
  explicit Progress(std::string task);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// `detail` is such as "layer 3 of 30".
  void update(double fraction, const std::string& detail = "");

 private:
  struct Mark {
    double time = 0;
    double fraction = 0;
  };

  std::string task_;
  double start_;
  Mark first_;
  double last_shown_ = 0;
};

}  // namespace gptq
