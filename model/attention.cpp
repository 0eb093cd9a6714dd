#include "model/attention.h"

#include <cmath>

#include "kernels/attention.h"

namespace gptq {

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
  if (!description_.query_norm.empty()) normalize_heads(stage, vectors, qkv);
  const DeviceMatrix queries = backend_.allocate(qkv.type, run.tokens() * layout_.heads, layout_.head_size);
  const Heads heads{layout_,        run.sequences, run.length, cache.length,
                    cache.capacity, queries,       cache.keys, cache.values};
  backend_.split_heads(qkv, windowed ? rotary_in_window_ : rotary_, heads);
  backend_.attend({.heads = heads,
                   .scale = scale_,
                   .cap = description_.score_cap / scale_,
                   .key_bias = bias,
                   .window = windowed ? description_.window.keys : 0,
                   .all_keys = description_.relative_bias ? run.length : 0});
  backend_.merge_heads(heads, y);
  cache.length += run.length;
}

}  // namespace gptq
