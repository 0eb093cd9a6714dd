#pragma once

// Modules that are not quantized like the rest: by --skip, by --override, or for a loader's sake.

#include "coordinator/cli/options.h"
#include "model/description/architecture.h"

namespace gptq {

/// By layer and stage. No value means that no rule applies, and zero that the stage stays in floats.
using RuledBits = std::vector<std::vector<std::optional<int>>>;

/// Throws an InputError for a pattern that is not valid, or that matches nothing.
RuledBits apply_module_rules(const QuantizeOptions& options, const Architecture& model);

/// vLLM reorders the rows of every tensor of BLOOM's query_key_value, which only whole rows of bytes survive.
bool has_qkv_that_vllm_breaks(const QuantizeOptions& options, const Architecture& model);

}  // namespace gptq
