// A result in words, for the log, the dry run and the reports.
#pragma once

#include "model/model_form.h"

namespace gptq {

/// Such as "4 bits, groups of 128".
std::string describe_grids(const Architecture& model, const ModelForm& form);

/// What is not as in the original but for the linears. Empty if nothing.
std::string describe_rewrite(const ModelForm& form, bool equalized);

/// Such as "a classifier".
std::string kind_of_model(const Architecture& model);

}  // namespace gptq
