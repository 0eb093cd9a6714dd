#pragma once

#include "model/description/quantization_layout.h"

namespace gptq {

/// Prunes `target` of the weights that have a grid. `losses` are by unit, each for being pruned alone by that share:
/// those that lose the most for each weight keep the most. With none, all are pruned alike.
QuantizationLayout share_sparsity(QuantizationLayout layout, const Architecture& model,
                                  const std::vector<double>& losses, double target);

}  // namespace gptq
