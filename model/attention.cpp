#include "model/attention.h"

#include <cmath>

namespace gptq {
namespace {

/// Keys are taken in multiples of this. It keeps rows aligned for tensor cores, and the product shapes few.
constexpr Index kKeyAlignment = 16;

}  // namespace

Attention::Attention(Backend& backend, const Architecture::Attention& description, Index longest)
    : backend_(backend), layout_(description.heads) {
  if (description.rotary) rotary_ = backend.copy_of(rotary_table(*description.rotary, longest));
  if (description.alibi) key_bias_ = backend.copy_of(alibi_table(layout_.heads, longest));
}

KvCache Attention::make_cache(DType type, Index sequences, Index capacity) const {
  const Index padded = round_up(capacity, kKeyAlignment);
  const Index rows = sequences * layout_.kv_heads * padded;
  KvCache cache{backend_.allocate(type, rows, layout_.head_size), backend_.allocate(type, rows, layout_.head_size),
                padded};
  // Masked values still enter the product, times zero, so they must be finite.
  backend_.zero(cache.values.reshaped(sequences * layout_.kv_heads, padded * layout_.head_size));
  backend_.zero(cache.keys.reshaped(sequences * layout_.kv_heads, padded * layout_.head_size));
  return cache;
}

void Attention::attend(DeviceView qkv, Run run, KvCache& cache, DeviceView y) const {
  const DeviceMatrix queries = backend_.allocate(qkv.type, run.tokens() * layout_.heads, layout_.head_size);
  const Heads heads{layout_,        run.sequences, run.length, cache.length,
                    cache.capacity, queries,       cache.keys, cache.values};
  backend_.split_heads(qkv, rotary_, heads);

  const DeviceTraits traits = backend_.traits();
  const Index tile =
      std::clamp<Index>(traits.score_elements / (layout_.group() * cache.capacity), 1, traits.query_tile);
  for (const Range positions : pieces_of({0, run.length}, tile)) attend_tile(heads, positions);

  backend_.merge_heads(heads, y);
  cache.length += run.length;
}

// The result takes the place of the queries that it came from.
void Attention::attend_tile(const Heads& heads, Range positions) const {
  const Index rows = positions.size() * layout_.group();
  const Index rows_per_item = heads.length * layout_.group();
  const Index keys = round_up(heads.past + positions.end, kKeyAlignment);
  const Index together = std::clamp<Index>(backend_.traits().score_elements / (rows * keys), 1, heads.items());
  const DeviceMatrix scores = backend_.allocate(DType::f32, together * rows, keys);
  const DeviceMatrix weights = backend_.allocate(heads.queries.type, together * rows, keys);
  const float scale = 1 / std::sqrt(static_cast<float>(layout_.head_size));

  const Index groups = ceil_div(heads.items(), together);
  for (Index group = 0; group < groups; ++group) {
    const Range items = share_of(heads.items(), group, groups);
    const Index first_row = items.begin * rows_per_item + positions.begin * layout_.group();
    const DeviceView queries = heads.queries.row_block({first_row, first_row + rows});
    const Range seen{items.begin * heads.capacity, items.begin * heads.capacity + keys};
    backend_.multiply({.a = queries,
                       .b = heads.keys.row_block(seen),
                       .c = scores.top(rows),
                       .transpose_b = true,
                       .batch = items.size(),
                       .a_step = rows_per_item,
                       .b_step = heads.capacity,
                       .c_step = rows});
    backend_.softmax(scores.top(items.size() * rows), scale,
                     {layout_.group(), rows, heads.past + positions.begin, items.begin, key_bias_},
                     weights.top(items.size() * rows));
    backend_.multiply({.a = weights.top(rows),
                       .b = heads.values.row_block(seen),
                       .c = queries,
                       .batch = items.size(),
                       .a_step = rows,
                       .b_step = heads.capacity,
                       .c_step = rows_per_item});
  }
}

}  // namespace gptq
