#include "coordinator/cli/progress.h"

#include <spdlog/spdlog.h>

#include "coordinator/cli/logging.h"
#include "coordinator/cli/units.h"
#include "worker/ranks/phases.h"

namespace gptq {

Progress::Progress(std::string task) : task_(std::move(task)), start_(seconds_now()) {}

Progress::~Progress() {
  if (last_shown_ > 0) write_to_log(std::string(erase_line()));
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
  write_to_log(fmt::format("{}{} [{:<{}}] {}", erase_line(), task_,
                           std::string(static_cast<std::size_t>(fraction * kBarWidth), '#'), kBarWidth, state));
}

}  // namespace gptq
