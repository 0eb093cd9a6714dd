#include "tests/support/program.h"

#include <sys/wait.h>

#include <cstdlib>
#include <sstream>

namespace gptq::test {

std::vector<std::string> Outcome::errors() const {
  std::vector<std::string> found;
  std::istringstream lines(log);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("error: ")) found.push_back(line);
  }
  return found;
}

WithProgram::WithProgram() {
  write_model(tiny_llama(), at("model"));
  write("tokens.jsonl", as_json_lines(random_samples({64, 64, 4, 64, 37, 64, 64, 1, 64})));
}

std::string WithProgram::mpirun() {
  return GPTQ_MPIRUN " --allow-run-as-root --oversubscribe --mca btl self,vader";
}

Outcome WithProgram::shell(const std::string& command) const {
  const std::string line = fmt::format("cd '{}' && ({}) </dev/null >.output 2>.log", at(""), command);
  const int status = std::system(line.c_str());  // NOLINT(bugprone-command-processor): the tests' own commands
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read_file(at(".output")), read_file(at(".log"))};
}

Outcome WithProgram::run(const std::string& arguments, int ranks) const {
  return shell(
      fmt::format("{} '{}' {}", ranks > 0 ? fmt::format("{} -np {}", mpirun(), ranks) : "", program_, arguments));
}

Json WithProgram::quantize(const std::string& output, const std::string& options, int ranks) const {
  const Outcome outcome =
      run(fmt::format("quantize model --calibration tokens.jsonl --json -o {} {}", output, options), ranks);
  if (outcome.code != 0) throw Error("quantize exited with {}:\n{}", outcome.code, outcome.log);
  return outcome.json();
}

Json WithProgram::quantize_on_text(const std::string& output, const std::string& options) const {
  write("text.txt", some_text(100000));
  const Outcome outcome = run(
      fmt::format("quantize model --calibration text.txt --samples 8 --seq-len 64 --json -o {} {}", output, options));
  if (outcome.code != 0) throw Error("quantize exited with {}:\n{}", outcome.code, outcome.log);
  return outcome.json();
}

double WithProgram::divergence_of(const std::string& output, int ranks) const {
  const Outcome outcome = run(fmt::format("eval {} --reference model --text tokens.jsonl --json", output), ranks);
  if (outcome.code != 0) throw Error("eval exited with {}:\n{}", outcome.code, outcome.log);
  return outcome.json()["kl"];
}

double WithProgram::divergence_with(const std::string& options, int ranks) const {
  fs::remove_all(at("out"));
  quantize("out", options, ranks);
  return divergence_of("out");
}

std::string WithProgram::weights_of(const std::string& output) const {
  return read_file(at(output) / "model.safetensors");
}

std::string WithProgram::refusal(const std::string& arguments, int ranks) const {
  const Outcome outcome = run(arguments, ranks);
  EXPECT_EQ(outcome.code, 2) << outcome.log;
  EXPECT_EQ(outcome.errors().size(), 1) << outcome.log;
  EXPECT_EQ(outcome.output, "");
  return outcome.errors().empty() ? "" : outcome.errors().front();
}

}  // namespace gptq::test
