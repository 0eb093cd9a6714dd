#pragma once

#include "kernels/core/backend.h"

namespace gptq {

/// A linear recurrence as in RecurrenceBlock, over sequences of one length. All operands are f32.
struct Recurrence {
  Index sequences = 0;
  Index length = 0;
  float query_scale = 1;
  /// Contiguous [tokens, 2 * key heads * key size]: all queries and all keys. Neighbouring heads share a key head.
  DeviceView queries_and_keys;
  bool keys_first = false;
  DeviceView values;  ///< This field and the rest are as in RecurrenceBlock.
  DeviceView steps;
  DeviceView strengths;
  DeviceView constants;
  DeviceView y;
  DeviceView states;  ///< Contiguous. They are brought from the sequences' start to their end.
};

/// Runs it a block of positions at a time, so that nearly all the work is matrix products.
void recur_in_blocks(Backend& backend, const Recurrence& call);

}  // namespace gptq
