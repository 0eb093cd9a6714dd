#pragma once

#include "worker/quantize/module_errors.h"
#include "worker/ranks/phases.h"

namespace gptq {

/// What the checkpoint keeps of how a layer went, from the making of this on.
class LayerReport {
 public:
  struct Outcome {
    std::vector<ModuleError> errors;
    float damping = 0;
    double seconds = 0;           ///< Shared among the stage's linears by their size.
    std::optional<Index> tokens;  ///< That an expert was sent.
  };

  explicit LayerReport(const PhaseMeter& meter) : meter_(meter), before_(meter.totals()) {}

  /// In any order.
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
