#include "tests/support/job.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

namespace gptq::test {
namespace {

constexpr int kMostRanks = 4;

}  // namespace

// Each rank writes down its own process id, since /proc may belong to another PID namespace.
Job::Job(const fs::path& folder, const std::string& launcher, const std::string& program, const std::string& arguments)
    : folder_(folder / ".job") {
  fs::remove_all(folder_);
  fs::create_directory(folder_);
  std::string line = fmt::format(
      R"(cd '{}' && TMPDIR=$PWD/.job exec {} sh -c 'echo $$ >.job/rank-${{OMPI_COMM_WORLD_RANK:-0}} && exec "$0" "$@"' '{}' {} </dev/null >.job/output 2>.job/log)",
      folder, launcher, program, arguments);
  std::string shell = "/bin/sh";
  std::string option = "-c";
  const std::array<char*, 4> words{shell.data(), option.data(), line.data(), nullptr};
  if (posix_spawn(&launcher_, words[0], nullptr, nullptr, words.data(), environ) != 0)
    throw Error("cannot start {}", line);
}

Job::~Job() {
  if (is_running()) kill_all();
}

std::optional<int> Job::process_of(int rank) const {
  const fs::path file = folder_ / fmt::format("rank-{}", rank);
  const std::string text = fs::exists(file) ? read_file(file) : "";
  return text.ends_with('\n') ? std::optional(std::stoi(text)) : std::nullopt;
}

void Job::signal(int rank, int number) const {
  ASSERT_TRUE(eventually([&] { return process_of(rank).has_value(); }));
  kill(process_of(rank).value(), number);
}

void Job::signal_launcher(int number) const {
  kill(launcher_, number);
}

void Job::kill_all() {
  if (!is_running()) return;
  signal_launcher(SIGSTOP);  // it starts no more ranks; any that we miss cannot get past MPI_Init
  for (int rank = 0; rank < kMostRanks; ++rank) {
    if (const auto process = process_of(rank)) kill(*process, SIGKILL);
  }
  signal_launcher(SIGKILL);
  waitpid(launcher_, &status_.emplace(), 0);
}

bool Job::is_running() {
  if (int status = 0; !status_ && waitpid(launcher_, &status, WNOHANG) == launcher_) status_ = status;
  return !status_;
}

Outcome Job::wait() {
  EXPECT_TRUE(eventually([&] { return !is_running(); })) << "the job does not end";
  kill_all();
  const int status = status_.value();
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read_file(folder_ / "output"), read_file(folder_ / "log")};
}

}  // namespace gptq::test
