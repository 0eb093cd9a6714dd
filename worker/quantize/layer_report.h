#pragma once

#include "worker/quantize/module_errors.h"
#include "worker/ranks/phases.h"

namespace gptq {

/// Collects one layer's errors and times for the checkpoint. Its clock starts when it is made.
class LayerReport {
 public:
  struct Outcome {
    std::vector<ModuleError> errors;
    float damping = 0;
    double seconds = 0;           ///< Shared among the stage's linears by their size.
    std::optional<Index> tokens;  ///< For an expert, how many tokens the router sent it.
  };

  explicit LayerReport(const PhaseMeter& meter) : meter_(meter), before_(meter.totals()) {}

  /// Records a finished stage. Stages may come in any order.
  void add(const DeviceStage& result, const Outcome& outcome);
  /// Activations have passed the range of float16.
  void note_overflow() { overflows_ = true; }
  [[nodiscard]] OrderedJson json() const;

 private:
  const PhaseMeter& meter_;
  PhaseMeter::Totals before_;
  std::multimap<std::size_t, OrderedJson> modules_;
  bool overflows_ = false;
};

}  // namespace gptq
