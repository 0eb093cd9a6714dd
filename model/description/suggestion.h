#pragma once

#include <string>
#include <vector>

namespace gptq {

/// " Did you mean NAME?" for the name that is a slip or two away from what was typed, or else nothing.
std::string suggestion(std::string_view typed, const std::vector<std::string>& names);

}  // namespace gptq
