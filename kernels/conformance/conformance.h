#pragma once

#include <string>
#include <vector>

#include "kernels/core/backend.h"

namespace gptq::conformance {

/// Compares an operation with a plain fp64 transcription of its contract, and throws an Error where they differ.
/// The tests run these on every back end that is built, and `doctor` on the one at hand.
struct Check {
  std::string name;
  void (*run)(Backend&);
};

/// What the back end must have reserved.
inline constexpr Index kDeviceBytes = 128 * kMiB;

std::vector<Check> all_checks();

}  // namespace gptq::conformance
