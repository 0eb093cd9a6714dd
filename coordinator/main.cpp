#include <spdlog/spdlog.h>

#include <csignal>
#include <cstdio>

#include "coordinator/command_line.h"
#include "coordinator/commands.h"
#include "coordinator/progress.h"
#include "coordinator/stop_requests.h"
#include "kernels/error.h"

namespace gptq {
namespace {

void run(const World& world, const Reply& reply) {
  if (world.is_root()) fmt::print("{}", reply.text);
}

int run_program(int argc, const char* const* argv) {
  hold_stop_signals();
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
    const Command command = parse_command_line(argc, argv);
    if (!std::holds_alternative<QuantizeOptions>(command)) release_stop_signals();
    std::visit([&](const auto& options) { run(*world, options); }, command);
    if (std::fflush(stdout) != 0) throw Error("cannot write to standard output");
    return 0;
  } catch (const Stopped& stop) {
    spdlog::info("{}", stop.what());
    return kExitStopped;
  } catch (const InputError& error) {
    return fail(kExitBadInput, error.what());
  } catch (const std::bad_alloc&) {
    return fail(kExitFailure, "out of host memory. A lower --host-memory makes the job plan for less.");
  } catch (const std::exception& error) {
    return fail(kExitFailure, error.what());
  }
}

}  // namespace
}  // namespace gptq

int main(int argc, char** argv) {                    // NOLINT(bugprone-exception-escape): only if logging itself fails
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));  // so that a file size limit is an error with a message
  return gptq::run_program(argc, argv);
}
