#pragma once

#include "model/description/json.h"

namespace gptq {

/// A table with a row for each key and a column for each of the objects, which have the same keys. A figure's
/// standard error, under its key with "_error", stands beside it.
std::string side_by_side(const std::vector<OrderedJson>& results);

}  // namespace gptq
