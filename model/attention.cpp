#include "model/attention.h"

#include <cmath>

namespace gptq {
namespace {

/// Keys are taken in multiples of this. It keeps rows aligned for tensor cores, and the product shapes few.
constexpr Index kKeyAlignment = 16;

}  // namespace

Attention::Attention(Backend& backend, const Architecture& model, Index longest)
    : backend_(backend),
      description_(model.attention),
      norm_(model.norm),
      layout_(description_.heads),
      scale_(description_.scale.value_or(1 / std::sqrt(static_cast<float>(layout_.head_size)))) {
  if (description_.rotary) rotary_ = backend.copy_of(rotary_table(*description_.rotary, longest));
  rotary_in_window_ =
      description_.window.rotary ? backend.copy_of(rotary_table(*description_.window.rotary, longest)) : rotary_;
  if (description_.alibi) key_bias_ = backend.copy_of(alibi_table(*description_.alibi, layout_.heads, longest, scale_));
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

void Attention::normalize_heads(const Stage& stage, DeviceView vectors, DeviceView qkv) const {
  for (Index kv_head = 0; kv_head < layout_.kv_heads; ++kv_head) {
    for (Index member = 0; member <= layout_.group(); ++member) {
      const DeviceView head =
          qkv.col_block({layout_.column(kv_head, member), layout_.column(kv_head, member) + layout_.head_size});
      backend_.normalize(normalization(norm_, stage, vectors, member < layout_.group() ? kQueryNorm : kKeyNorm), head,
                         head);
    }
  }
}

DeviceMatrix Attention::bias_by_distance(DeviceView table, Index length) const {
  const RelativeBias& bias = description_.relative_bias.value();
  const std::vector<std::int32_t> buckets = distance_buckets(bias, length);
  const DeviceMatrix by_head = backend_.allocate(DType::f32, std::ssize(buckets), layout_.heads);
  DeviceMatrix by_distance = backend_.allocate(DType::f32, layout_.heads, std::ssize(buckets));
  backend_.gather_rows(table.reshaped(bias.buckets, layout_.heads), backend_.copy_of(view_of(buckets)), by_head);
  backend_.transpose(by_head, {}, by_distance);
  return by_distance;
}

void Attention::attend(const Stage& stage, DeviceView vectors, DeviceView qkv, Run run, KvCache& cache,
                       DeviceView y) const {
  const bool windowed = description_.window.keys > 0 && description_.window.in_layer[stage.layer];
  const DeviceMatrix bias =
      description_.relative_bias ? bias_by_distance(part_of(vectors, stage, kRelativeBias), run.length) : key_bias_;
  const KeyMask mask{.group = layout_.group(),
                     .key_bias = bias,
                     .window = windowed ? description_.window.keys : 0,
                     .all_keys = description_.relative_bias ? run.length : 0};
  if (!description_.query_norm.empty()) normalize_heads(stage, vectors, qkv);
  const DeviceMatrix queries = backend_.allocate(qkv.type, run.tokens() * layout_.heads, layout_.head_size);
  const Heads heads{layout_,        run.sequences, run.length, cache.length,
                    cache.capacity, queries,       cache.keys, cache.values};
  backend_.split_heads(qkv, windowed ? rotary_in_window_ : rotary_, heads);

  const DeviceTraits traits = backend_.traits();
  const Index tile =
      std::clamp<Index>(traits.cached_elements / (layout_.group() * cache.capacity), 1, traits.query_tile);
  for (const Range positions : pieces_of({0, run.length}, tile)) attend_tile(heads, positions, mask);

  backend_.merge_heads(heads, y);
  cache.length += run.length;
}

// The result takes the place of the queries that it came from.
void Attention::attend_tile(const Heads& heads, Range positions, KeyMask mask) const {
  const Index rows = positions.size() * layout_.group();
  const Index rows_per_item = heads.length * layout_.group();
  // Keys that are before every row's window are left out, and the mask counts from the first that is not.
  const Index passed =
      mask.window > 0 && mask.key_bias.empty() ? std::max<Index>(0, heads.past + positions.begin + 1 - mask.window) : 0;
  const Index first_key = passed / kKeyAlignment * kKeyAlignment;
  const Index all_keys = round_up(std::max(heads.past + positions.end, mask.all_keys), kKeyAlignment);
  const Index keys = all_keys - first_key;
  // With room for all keys, so that a rehearsal of any layer needs as much as the others.
  const Index together = std::clamp<Index>(backend_.traits().cached_elements / (rows * all_keys), 1, heads.items());
  const DeviceMatrix score_room = backend_.allocate(DType::f32, together * rows, all_keys);
  const DeviceMatrix weight_room = backend_.allocate(heads.queries.type, together * rows, all_keys);
  const DeviceView scores = score_room.reshaped(together * rows, keys);
  const DeviceView weights = weight_room.reshaped(together * rows, keys);
  mask.rows_per_item = rows;
  mask.first_position = heads.past + positions.begin - first_key;

  const Index groups = ceil_div(heads.items(), together);
  for (Index group = 0; group < groups; ++group) {
    const Range items = share_of(heads.items(), group, groups);
    const Index first_row = items.begin * rows_per_item + positions.begin * layout_.group();
    const DeviceView queries = heads.queries.row_block({first_row, first_row + rows});
    const Range seen{items.begin * heads.capacity + first_key, items.begin * heads.capacity + first_key + keys};
    backend_.multiply({.a = queries,
                       .b = heads.keys.row_block(seen),
                       .c = scores.top(rows),
                       .transpose_b = true,
                       .batch = items.size(),
                       .a_step = rows_per_item,
                       .b_step = heads.capacity,
                       .c_step = rows});
    const DeviceView filled = scores.top(items.size() * rows);
    if (description_.score_cap > 0)
      backend_.blend({.a = filled, .cap = description_.score_cap / scale_, .target = filled});
    mask.first_item = items.begin;
    backend_.softmax(filled, scale_, mask, weights.top(filled.rows));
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
