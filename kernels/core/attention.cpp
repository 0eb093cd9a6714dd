#include "kernels/core/attention.h"

namespace gptq {
namespace {

/// All keys up to the last that these positions see.
Index keys_for(const Attending& call, Range positions) {
  return round_up(std::max(call.heads.past + positions.end, call.all_keys), kKeyAlignment);
}

/// Each room is contiguous, with `keys_for` entries for every query. One is f32, and the other has the queries' type.
void attend_tile(Backend& backend, const Attending& call, Range items, Range positions, DeviceView score_room,
                 DeviceView weight_room) {
  const Heads& heads = call.heads;
  const Index rows = positions.size() * heads.layout.group();
  const Index rows_per_item = heads.length * heads.layout.group();
  // Keys that are before every row's window are left out, and the mask counts from the first that is not.
  KeyMask mask = call.mask(items, positions);
  const Index first_key =
      call.key_bias.empty() && call.all_keys == 0 ? mask.visible_keys(0).begin / kKeyAlignment * kKeyAlignment : 0;
  const Index keys = keys_for(call, positions) - first_key;
  mask.first_position -= first_key;

  const DeviceView scores = score_room.reshaped(items.size() * rows, keys);
  const DeviceView weights = weight_room.reshaped(items.size() * rows, keys);
  const Index first_row = items.begin * rows_per_item + positions.begin * heads.layout.group();
  const DeviceView queries = heads.queries.row_block({first_row, first_row + rows});
  const Range seen{items.begin * heads.capacity + first_key, items.begin * heads.capacity + first_key + keys};
  backend.multiply({.a = queries,
                    .b = heads.keys.row_block(seen),
                    .c = scores.top(rows),
                    .transpose_b = true,
                    .batch = items.size(),
                    .a_step = rows_per_item,
                    .b_step = heads.capacity,
                    .c_step = rows});
  if (call.cap > 0) backend.blend({.a = scores, .cap = call.cap, .target = scores});
  backend.softmax(scores, call.scale, mask, weights);
  backend.multiply({.a = weights.top(rows),
                    .b = heads.values.row_block(seen),
                    .c = queries,
                    .batch = items.size(),
                    .a_step = rows,
                    .b_step = heads.capacity,
                    .c_step = rows_per_item});
}

}  // namespace

void attend_in_tiles(Backend& backend, const Attending& call) {
  const Heads& heads = call.heads;
  const DeviceTraits device = backend.traits();
  const Index group = heads.layout.group();
  const Index tile = std::clamp<Index>(device.cached_elements / (group * heads.capacity), 1, device.query_tile);
  for (const Range positions : pieces_of({0, heads.length}, tile)) {
    const Index rows = positions.size() * group;
    const Index keys = keys_for(call, positions);
    const Index together = std::clamp<Index>(device.cached_elements / (rows * keys), 1, heads.items());
    const DeviceMatrix scores = backend.allocate(DType::f32, together * rows, keys);
    const DeviceMatrix weights = backend.allocate(heads.queries.type, together * rows, keys);
    const Index batches = ceil_div(heads.items(), together);
    for (Index batch = 0; batch < batches; ++batch)
      attend_tile(backend, call, share_of(heads.items(), batch, batches), positions, scores, weights);
  }
}

}  // namespace gptq
