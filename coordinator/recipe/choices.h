#pragma once

// From the options of `quantize` to what they mean for one model.

#include "coordinator/recipe/loaders.h"
#include "coordinator/recipe/module_rules.h"
#include "worker/quantize/layer_loop.h"

namespace gptq {

/// The options with --scheme replaced by those that it stands for. The functions below take these.
QuantizeOptions spelled_out(QuantizeOptions options);

/// What a sensitivity pass measures each unit's sensitivity to.
enum class SensitivityTo : std::uint8_t { sparsity, width };
NLOHMANN_JSON_SERIALIZE_ENUM(SensitivityTo, {{SensitivityTo::sparsity, "sparsity"}, {SensitivityTo::width, "width"}})

/// The sensitivity passes that the options call for, in the order in which they run.
std::vector<SensitivityTo> sensitivities_needed(const QuantizeOptions& options);

/// A job without its samples. Widths and sparsities are provisional where a sensitivity pass is to settle them. Throws
/// an InputError for options that do not fit the model or each other.
QuantizeJob outline_job(const QuantizeOptions& options, const Architecture& model, DType stored);

/// The format to write, as Loading::choose picks it for these options.
Loading choose_format(const QuantizeOptions& options, const QuantizeJob& outline);

/// The options that decide the result, but for calibration, with their defaults filled in.
OrderedJson deciding_options(const QuantizeOptions& options, const Architecture& model);

}  // namespace gptq
