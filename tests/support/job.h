#pragma once

#include "tests/support/program.h"

namespace gptq::test {

/// The real program, running beside the test in its folder. It is killed at the end of the scope.
class Job {
 public:
  /// `launcher` is mpirun with its options, or empty. `arguments` go through the shell.
  Job(const fs::path& folder, const std::string& launcher, const std::string& program, const std::string& arguments);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job();

  /// Waits until the rank has started.
  void signal(int rank, int number) const;
  void signal_launcher(int number) const;
  /// SIGKILL to the launcher and every rank, as when the node loses power.
  void kill_all();

  [[nodiscard]] bool is_running();
  /// The exit code is -1 after a signal.
  Outcome wait();

 private:
  [[nodiscard]] std::optional<int> process_of(int rank) const;

  fs::path folder_;
  int launcher_ = 0;
  std::optional<int> status_;
};

}  // namespace gptq::test
