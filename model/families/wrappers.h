#pragma once

// Multimodal models, whose language part is of a known family. Their towers are carried over.

#include "model/description/architecture.h"

namespace gptq {

/// The `model_type` of each.
std::vector<std::string_view> wrapper_types();

/// The config of the language part, or `config` itself if it is not a wrapper's.
Config language_config(const Config& config);

/// Gives the language part's tensors the names that they are published under. Does nothing unless `config` is a
/// wrapper's.
void wrap(const Config& config, Architecture& model);

}  // namespace gptq
