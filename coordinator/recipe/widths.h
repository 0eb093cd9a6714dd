#pragma once

// --target-bits: a width for each stage, from what quantizing it is measured to cost.

#include "coordinator/recipe/module_rules.h"
#include "model/description/quantization_layout.h"

namespace gptq {

/// Spends the bits where they save the most. `settled` stages keep their width. `losses` are by unit, each measured at
/// its width in `layout`; with none, all units count alike. Throws an InputError if the mean width cannot be kept
/// within the target.
QuantizationLayout share_bits(QuantizationLayout layout, const Architecture& model, const std::vector<double>& losses,
                              const RuledBits& settled, double target);

}  // namespace gptq
