#pragma once

// Backend::attend where no kernel does it whole: tiles of scores, over the batched product and softmax.

#include "kernels/core/backend.h"

namespace gptq {

/// Keys are taken in multiples of this. It keeps rows aligned for tensor cores, and the product shapes few.
inline constexpr Index kKeyAlignment = 16;

/// All keys up to the last that these positions see.
constexpr Index keys_for(const Attending& call, Range positions) {
  return round_up(std::max(call.heads.past + positions.end, call.all_keys), kKeyAlignment);
}

void attend_in_tiles(Backend& backend, const Attending& call);

/// Each room is contiguous, with `keys_for` entries for every query. One is f32, and the other has the queries' type.
void attend_tile(Backend& backend, const Attending& call, Range items, Range positions, DeviceView score_room,
                 DeviceView weight_room);

}  // namespace gptq
