// A result in words, for the log, the dry run and the reports.
#pragma once

#include "model/description/quantization_layout.h"

namespace gptq {

/// Such as "4 bits, groups of 128".
std::string describe_grids(const Architecture& model, const QuantizationLayout& layout);

/// What is not as in the original but for the linears. Empty if nothing.
std::string describe_rewrite(const QuantizationLayout& layout, bool equalized);

/// Such as "a classifier".
std::string kind_of_model(const Architecture& model);

}  // namespace gptq
