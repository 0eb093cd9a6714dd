#pragma once

#include <string>

namespace gptq {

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
