#include <spdlog/spdlog.h>

#include <csignal>
#include <cstdio>

#include "coordinator/commands.h"
#include "coordinator/progress.h"
#include "kernels/error.h"

namespace gptq {
namespace {

constexpr int kFailure = 1;
constexpr int kBadInput = 2;

void run(const World& world, const Reply& reply) {
  if (world.is_root()) fmt::print("{}", reply.text);
}

int run_program(int argc, const char* const* argv) {
  start_logging(true);
  std::optional<World> world;
  const auto fail = [&](int code, const char* message) {
    if (world) world->fail(code, message);
    spdlog::error("{}", message);
    return code;
  };
  try {
    world.emplace();
    start_logging(world->is_root());
    std::visit([&](const auto& options) { run(*world, options); }, parse_command_line(argc, argv));
    if (std::fflush(stdout) != 0) throw Error("cannot write to standard output");
    return 0;
  } catch (const InputError& error) {
    return fail(kBadInput, error.what());
  } catch (const std::bad_alloc&) {
    return fail(kFailure, "out of host memory. A lower --host-memory makes the job plan for less.");
  } catch (const std::exception& error) {
    return fail(kFailure, error.what());
  }
}

}  // namespace
}  // namespace gptq

int main(int argc, char** argv) {                    // NOLINT(bugprone-exception-escape): only if logging itself fails
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));  // so that a file size limit is an error with a message
  return gptq::run_program(argc, argv);
}
