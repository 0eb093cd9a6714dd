#pragma once

#include <array>
#include <chrono>
#include <functional>
#include <numeric>
#include <string_view>

#include "kernels/core/backend.h"

namespace gptq {

enum Phase : std::uint8_t {
  kLoad,
  kInputs,
  kHessian,
  kReduce,
  kFactor,
  kSolve,
  kForward,
  kDrift,
  kErrors,
  kQuality,
  kWrite,
  kPhases
};

inline constexpr std::array<std::string_view, kPhases> kPhaseNames{
    "load", "inputs", "hessian", "reduce", "factor", "solve", "forward", "follow", "errors", "quality", "spill"};

inline double seconds_now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// Splits a rising quantity among the phases of a job: seconds in a real run, arithmetic in a rehearsal.
class PhaseMeter {
 public:
  using Totals = std::array<double, kPhases>;

  /// A meter that always reads zero.
  PhaseMeter() : PhaseMeter([] { return 0.0; }) {}
  explicit PhaseMeter(std::function<double()> reading) : reading_(std::move(reading)), last_(reading_()) {}

  static PhaseMeter of_time(Backend& backend) {
    return PhaseMeter([&backend] {
      backend.synchronize();
      return seconds_now();
    });
  }

  /// Everything since the last call belongs to `phase`.
  void charge(Phase phase) {
    const double now = reading_();
    totals_[phase] += now - last_;
    last_ = now;
  }

  [[nodiscard]] const Totals& totals() const { return totals_; }
  [[nodiscard]] double total() const { return std::reduce(totals_.begin(), totals_.end()); }

 private:
  std::function<double()> reading_;
  double last_;
  Totals totals_{};
};

}  // namespace gptq
