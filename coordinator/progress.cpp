#include "coordinator/progress.h"

#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <thread>

#include <cstdio>
#include <mutex>

#include "coordinator/units.h"
#include "worker/phases.h"

namespace gptq {
namespace {

bool is_terminal() {
  return isatty(STDERR_FILENO) == 1;
}

std::string_view erase_line() {
  return is_terminal() ? "\r\x1B[K" : "";
}

void show(const std::string& text) {
  static_cast<void>(std::fputs(text.c_str(), stderr));  // there is nowhere to report a failure
}

class LogSink final : public spdlog::sinks::base_sink<std::mutex> {
  void sink_it_(const spdlog::details::log_msg& entry) override {
    // Names come from other people's files, and must not steer the terminal.
    std::string text(entry.payload.begin(), entry.payload.end());
    std::ranges::replace_if(text, [](unsigned char byte) { return (byte < ' ' && byte != '\n') || byte == 0x7F; }, '?');
    const char* label = entry.level >= spdlog::level::err    ? "error: "
                        : entry.level == spdlog::level::warn ? "warning: "
                                                             : "";
    show(fmt::format("{}{}{}\n", erase_line(), label, text));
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

Progress::Progress(std::string task) : task_(std::move(task)), start_(seconds_now()) {}

Progress::~Progress() {
  if (last_shown_ > 0) show(std::string(erase_line()));
}

void Progress::update(double fraction, const std::string& detail) {
  const double now = seconds_now();
  if (first_.fraction == 0) first_ = {now, fraction};
  const bool due = fraction >= 1 || now - last_shown_ >= (is_terminal() ? 0.1 : 3);
  if (!due || !spdlog::should_log(spdlog::level::info)) return;
  last_shown_ = fraction < 1 ? now : 0;
  // The first step includes getting started, so it sets the pace only until there is a second.
  const Mark from = fraction > first_.fraction ? first_ : Mark{start_, 0};
  const double left = (now - from.time) * (1 - fraction) / (fraction - from.fraction);
  const std::string time = fraction >= 1 ? "took " + format_duration(now - start_) : format_duration(left) + " left";
  const std::string state = fmt::format("{:3.0f}%, {}{}{}", 100 * fraction, detail, detail.empty() ? "" : ", ", time);
  if (!is_terminal() || fraction >= 1) return spdlog::info("{}: {}", task_, state);
  constexpr std::size_t kBarWidth = 16;
  show(fmt::format("{}{} [{:<{}}] {}", erase_line(), task_,
                   std::string(static_cast<std::size_t>(fraction * kBarWidth), '#'), kBarWidth, state));
}

}  // namespace gptq
