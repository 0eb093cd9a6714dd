#include "kernels/core/recurrence.h"

namespace gptq {
namespace {

/// For a block at the start of the sequences: each item's queries and then its keys, as rows of single heads.
std::vector<std::int32_t> rows_of_items(const Recurrence& call, Index key_heads, Index length) {
  const Index heads = call.constants.cols;
  std::vector<std::int32_t> rows;
  for (Index item = 0; item < call.sequences * heads; ++item) {
    for (const bool is_key : {false, true}) {
      const Index head = (is_key == call.keys_first ? 0 : key_heads) + item % heads / (heads / key_heads);
      for (Index position = 0; position < length; ++position)
        rows.push_back(static_cast<std::int32_t>((item / heads * call.length + position) * 2 * key_heads + head));
    }
  }
  return rows;
}

}  // namespace

void recur_in_blocks(Backend& backend, const Recurrence& call) {
  const Index items = call.sequences * call.constants.cols;
  const Index key_size = call.states.rows / items;
  const Index key_heads = call.queries_and_keys.cols / key_size / 2;
  const DeviceView by_head = call.queries_and_keys.reshaped(call.queries_and_keys.size() / key_size, key_size);
  DeviceMatrix rows;
  for (const Range positions : pieces_of({0, call.length}, kRecurrenceBlock)) {
    const Index length = positions.size();
    if (rows.cols != 2 * items * length) {
      const std::vector<std::int32_t> numbers = rows_of_items(call, key_heads, length);
      rows = backend.copy_of(view_of(numbers));
    }
    const DeviceMatrix gathered = backend.allocate(DType::f32, rows.cols, key_size);
    backend.gather_rows(by_head.row_block({positions.begin * 2 * key_heads, by_head.rows}), rows, gathered);
    const DeviceView keys = gathered.row_block({length, 2 * length});

    const Index asking = call.strengths.empty() ? length : 2 * length;
    const DeviceMatrix similarities = backend.allocate(DType::f32, items * asking, length);
    const DeviceMatrix recalled = backend.allocate(DType::f32, items * asking, call.states.cols);
    const DeviceMatrix writes = backend.allocate(DType::f32, items * length, call.states.cols);
    backend.multiply({.a = gathered.top(asking),
                      .b = keys,
                      .c = similarities.top(asking),
                      .transpose_b = true,
                      .batch = items,
                      .a_step = 2 * length,
                      .b_step = 2 * length,
                      .c_step = asking});
    backend.multiply({.a = gathered.top(asking),
                      .b = call.states.top(key_size),
                      .c = recalled.top(asking),
                      .batch = items,
                      .a_step = 2 * length,
                      .b_step = key_size,
                      .c_step = asking});
    const Range tokens{positions.begin, (call.sequences - 1) * call.length + positions.end};
    backend.recur({call.sequences, length, call.length, call.query_scale, similarities, recalled,
                   call.values.row_block(tokens), call.steps.row_block(tokens), call.strengths.row_block(tokens),
                   call.constants, call.y.row_block(tokens), writes, call.states});
    backend.multiply({.a = keys,
                      .b = writes.top(length),
                      .c = call.states.top(key_size),
                      .transpose_a = true,
                      .update = Update::add,
                      .batch = items,
                      .a_step = 2 * length,
                      .b_step = length,
                      .c_step = key_size});
  }
}

}  // namespace gptq
