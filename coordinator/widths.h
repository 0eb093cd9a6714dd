#pragma once

// --target-bits: a width for each stage, from what quantizing it is measured to cost.

#include "model/model_form.h"

namespace gptq {

/// Spends the bits where they save the most. `settled` is by layer and stage. `losses` are by unit, each for its
/// width in `form`; none counts them all alike. The mean width does not exceed the target; if it must, that is an
/// InputError.
ModelForm share_bits(ModelForm form, const Architecture& model, const std::vector<double>& losses,
                     const std::vector<std::vector<bool>>& settled, double target);

}  // namespace gptq
