#pragma once

#include "model/architecture.h"

namespace gptq {

// One description for each family, listed in registry.cpp.
Architecture describe_falcon(const Config& config);
Architecture describe_llama(const Config& config);

Config modernize_falcon(const Config& config);

Activation read_activation(const Config& config, const std::string& key, const std::string& otherwise);

}  // namespace gptq
