// What is known of the programs that load a result. docs/models.md names their versions. `format` is as in --format.
#pragma once

#include "model/model_form.h"

namespace gptq {

/// Each with the reason.
std::vector<std::string> loaders_that_refuse(const std::string& format, const Architecture& model,
                                             const ModelForm& form);
void warn_of_loaders(const std::string& format, const Architecture& model, const ModelForm& form);

/// Python that loads the model at PATH.
std::string loading_code(const std::string& format, const Architecture& model);

/// The numbers of GPUs that a server can split the result over.
std::vector<Index> tensor_parallel_sizes(const Architecture& model, const ModelForm& form);

}  // namespace gptq
