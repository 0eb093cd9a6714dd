#pragma once

#include "kernels/core/integers.h"

namespace gptq {

/// Sequences of one length, one after another.
struct Run {
  Index sequences = 0;
  Index length = 0;

  [[nodiscard]] Index tokens() const { return sequences * length; }
};

}  // namespace gptq
