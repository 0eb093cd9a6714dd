#pragma once

#include <optional>
#include <string>

#include "kernels/core/integers.h"

namespace gptq {

/// "8GiB", "1.5g" and "8G" (as in Slurm) count in powers of 1024, and "8GB" in powers of 1000. The unit is required.
std::optional<Index> parse_size(const std::string& text);

/// A size in words, rounded up so that it is still enough when it is given back as a budget.
std::string format_size(Index bytes);

/// Such as "42 s", "3 min 05 s" or "2 h 30 min".
std::string format_duration(double seconds);

}  // namespace gptq
