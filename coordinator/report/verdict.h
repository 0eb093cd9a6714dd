#pragma once

#include <optional>

#include "model/description/json.h"
#include "model/description/quantization_layout.h"

namespace gptq {

/// Why a quantized model is plainly broken, if it is. The bounds are far from what a sound job gives, so this is no
/// judgement of whether a model is good enough. `layers` are the reports of all layers and of the ends.
std::optional<std::string> why_broken(const Architecture& model, const QuantizationLayout& layout,
                                      const std::vector<OrderedJson>& layers);

}  // namespace gptq
