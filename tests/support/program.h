#pragma once

#include "tests/support/files.h"

namespace gptq::test {

struct Outcome {
  int code = 0;
  std::string output;
  std::string log;

  [[nodiscard]] Json json() const { return Json::parse(output); }
  /// The log's lines that start with "error: ".
  [[nodiscard]] std::vector<std::string> errors() const;
};

/// Runs the real program in the test's folder, which starts with a tiny Llama in model/ and tokens in tokens.jsonl.
/// The hub is off unless a test serves its own.
class WithProgram : public InFolder {
 protected:
  WithProgram();

  /// With `ranks` above zero, under mpirun. `arguments` go through the shell.
  [[nodiscard]] Outcome run(const std::string& arguments, int ranks = 0) const;
  [[nodiscard]] Outcome shell(const std::string& command) const;

  /// `quantize model` on tokens.jsonl, which must succeed. Returns its JSON.
  Json quantize(const std::string& output, const std::string& options = "", int ranks = 0) const;
  /// The same on text.txt, which it writes, and which has enough left over for a quality figure.
  Json quantize_on_text(const std::string& output, const std::string& options = "") const;
  /// From the original, on tokens.jsonl.
  [[nodiscard]] double divergence_of(const std::string& output, int ranks = 0) const;
  /// Both, in a new out/.
  double divergence_with(const std::string& options, int ranks = 0) const;
  [[nodiscard]] std::string weights_of(const std::string& output) const;

  /// The command must exit with 2 and one message, which is returned.
  [[nodiscard]] std::string refusal(const std::string& arguments, int ranks = 0) const;

  static std::string mpirun();

  std::string program_ = GPTQ_BUILD "/gptq-dist";

 private:
  ScopedVariable home_{"HF_HOME", at("hf")};
  ScopedVariable cache_{"HF_HUB_CACHE", at("hf/hub")};
  ScopedVariable offline_{"HF_HUB_OFFLINE", "1"};
  ScopedVariable no_gpu_{"CUDA_VISIBLE_DEVICES", ""};
  ScopedVariable loopback_{"OMPI_MCA_oob_tcp_if_include", "lo"};  // as an option, Open MPI 5 fails on it
  ScopedVariable one_thread_{"OMP_NUM_THREADS", "1"};
};

}  // namespace gptq::test
