#include "coordinator/cli/logging.h"

#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <thread>

#include <cstdio>
#include <mutex>

#include "worker/ranks/phases.h"

namespace gptq {

bool is_terminal() {
  return isatty(STDERR_FILENO) == 1;
}

std::string_view erase_line() {
  return is_terminal() ? "\r\x1B[K" : "";
}

void write_to_log(const std::string& text) {
  static_cast<void>(std::fputs(text.c_str(), stderr));  // there is nowhere to report a failure
}

namespace {

class LogSink final : public spdlog::sinks::base_sink<std::mutex> {
  void sink_it_(const spdlog::details::log_msg& entry) override {
    // Names come from other people's files, and must not steer the terminal.
    std::string text(entry.payload.begin(), entry.payload.end());
    std::ranges::replace_if(text, [](unsigned char byte) { return (byte < ' ' && byte != '\n') || byte == 0x7F; }, '?');
    const char* label = entry.level >= spdlog::level::err    ? "error: "
                        : entry.level == spdlog::level::warn ? "warning: "
                                                             : "";
    write_to_log(fmt::format("{}{}{}\n", erase_line(), label, text));
  }
  void flush_() override {}
};

}  // namespace

void start_logging(bool is_root) {
  spdlog::set_default_logger(std::make_shared<spdlog::logger>("gptq-dist", std::make_shared<LogSink>()));
  spdlog::set_level(is_root ? spdlog::level::info : spdlog::level::err);
}

void await_log_reader() {
  struct stat log{};
  if (fstat(STDERR_FILENO, &log) != 0 || !S_ISFIFO(log.st_mode)) return;
  const double deadline = seconds_now() + 1;
  for (int unread = 0; ioctl(STDERR_FILENO, FIONREAD, &unread) == 0 && unread > 0 && seconds_now() < deadline;)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace gptq
