#pragma once

// From the options of `quantize` to what they mean for one model.

#include "coordinator/recipe/loaders.h"
#include "coordinator/recipe/module_rules.h"
#include "worker/quantize/layer_loop.h"

namespace gptq {

/// The same, with --scheme spelled out. All that follows takes these.
QuantizeOptions spelled_out(QuantizeOptions options);

/// What a survey shares out.
enum class SensitivityTo : std::uint8_t { sparsity, width };
NLOHMANN_JSON_SERIALIZE_ENUM(SensitivityTo, {{SensitivityTo::sparsity, "sparsity"}, {SensitivityTo::width, "width"}})

/// In their order.
std::vector<SensitivityTo> sensitivities_needed(const QuantizeOptions& options);

/// A job without its samples. Widths and sparsities that a survey is to settle are provisional.
/// Throws an InputError for options that do not fit the model or each other.
QuantizeJob outline_job(const QuantizeOptions& options, const Architecture& model, DType stored);

/// As Loading::choose.
Loading choose_format(const QuantizeOptions& options, const QuantizeJob& outline);

/// The options that decide the result, but for calibration, with their defaults filled in.
OrderedJson deciding_options(const QuantizeOptions& options, const Architecture& model);

}  // namespace gptq
