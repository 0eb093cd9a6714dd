#include <spdlog/spdlog.h>

#include <csignal>
#include <cstdio>

#include "coordinator/cli/command_line.h"
#include "coordinator/cli/logging.h"
#include "coordinator/commands/commands.h"
#include "coordinator/job/stop_requests.h"
#include "kernels/core/error.h"

namespace gptq {
namespace {

void run(const World& world, const Reply& reply) {
  if (world.is_root()) fmt::print("{}", reply.text);
}

/// Any exception, as a message for the user.
std::string describe_failure(const std::exception_ptr& failure) try {
  std::rethrow_exception(failure);
} catch (const std::bad_alloc&) {
  return "out of host memory. A lower --host-memory makes the job plan for less.";
} catch (const std::system_error& error) {
  if (error.code() != std::errc::resource_unavailable_try_again) return error.what();
  return "cannot start a thread. 'ulimit -a' shows the limits on memory and on processes.";
} catch (const std::exception& error) {
  return error.what();
}

/// Memory may also run out where nothing can catch it, as inside an OpenMP region.
[[noreturn]] void end_at_uncaught_failure() {
  if (!std::current_exception()) std::abort();
  log_last_words(kExitFailure, describe_failure(std::current_exception()));
  std::_Exit(kExitFailure);
}

int run_program(int argc, const char* const* argv) {
  hold_stop_signals();
  start_logging(true);
  std::set_terminate(end_at_uncaught_failure);
  std::optional<World> world;
  const auto fail = [&](int code, const std::string& message) {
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
  } catch (const std::exception&) {
    return fail(kExitFailure, describe_failure(std::current_exception()));
  }
}

}  // namespace
}  // namespace gptq

int main(int argc, char** argv) {                    // NOLINT(bugprone-exception-escape): only if logging itself fails
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));  // so that a file size limit is an error with a message
  return gptq::run_program(argc, argv);
}
