#pragma once

#include "kernels/core/backend.h"

namespace gptq {

/// Keys are taken in multiples of this. It keeps rows aligned for tensor cores, and the product shapes few.
inline constexpr Index kKeyAlignment = 16;

/// Each query of `heads` becomes the mean of the values that it sees, weighted by softmax(scale · (q · k + bias)).
struct Attending {
  Heads heads;
  float scale = 1;
  float cap = 0;        ///< If not zero, a score s becomes cap · tanh(s / cap).
  DeviceView key_bias;  ///< This field and the two below are as in KeyMask.
  Index window = 0;
  Index all_keys = 0;

  /// The mask for the rows of these new positions, item after item.
  [[nodiscard]] constexpr KeyMask mask(Range items, Range positions) const {
    const Index group = heads.layout.group();
    return {group, positions.size() * group, heads.past + positions.begin, items.begin, key_bias, window, all_keys};
  }
};

/// Works in tiles of scores, with batched products. The capacity is a multiple of kKeyAlignment, and all keys and
/// values are finite, those past the last one too.
void attend_in_tiles(Backend& backend, const Attending& call);

}  // namespace gptq
