#include "model/forward/attention.h"

#include <cmath>

#include "kernels/core/attention.h"

namespace gptq {
namespace {

float scale_of(const Attention& attention) {
  return attention.scale.value_or(1 / std::sqrt(static_cast<float>(attention.heads.head_size)));
}

}  // namespace

AttentionPass::AttentionPass(Backend& backend, const Architecture& model, Index longest)
    : backend_(backend), model_(model) {
  for (const Attention& attention : model.branches<Attention>()) {
    Tables& tables = tables_[&attention];
    if (attention.rotary) tables.rotary = backend.copy_of(rotary_table(*attention.rotary, longest));
    if (attention.alibi)
      tables.alibi =
          backend.copy_of(alibi_table(*attention.alibi, attention.heads.heads, longest, scale_of(attention)));
  }
}

KvCache AttentionPass::make_cache(const Stage& stage, DType type, Index sequences, Index capacity) const {
  const HeadLayout& layout = model_.attention_of(stage).heads;
  const Index padded = round_up(capacity, kKeyAlignment);
  const Index rows = sequences * layout.kv_heads * padded;
  KvCache cache{backend_.allocate(type, rows, layout.head_size), backend_.allocate(type, rows, layout.head_size),
                padded};
  // Masked values still enter the product, times zero, so they must be finite.
  backend_.zero(cache.values.reshaped(sequences * layout.kv_heads, padded * layout.head_size));
  backend_.zero(cache.keys.reshaped(sequences * layout.kv_heads, padded * layout.head_size));
  return cache;
}

void AttentionPass::normalize_heads(const Stage& stage, DeviceView vectors, DeviceView qkv) const {
  const HeadLayout& layout = model_.attention_of(stage).heads;
  for (Index kv_head = 0; kv_head < layout.kv_heads; ++kv_head) {
    for (Index member = 0; member <= layout.group(); ++member) {
      const DeviceView head =
          qkv.col_block({layout.column(kv_head, member), layout.column(kv_head, member) + layout.head_size});
      backend_.normalize(normalization(model_.norm, stage, vectors, member < layout.group() ? kQueryNorm : kKeyNorm),
                         head, head);
    }
  }
}

DeviceMatrix AttentionPass::bias_by_distance(const Attention& attention, DeviceView table, Index length) const {
  const HeadLayout& layout = attention.heads;
  const RelativeBias& bias = attention.relative_bias.value();
  const std::vector<std::int32_t> buckets = distance_buckets(bias, length);
  const DeviceMatrix by_head = backend_.allocate(DType::f32, std::ssize(buckets), layout.heads);
  DeviceMatrix by_distance = backend_.allocate(DType::f32, layout.heads, std::ssize(buckets));
  backend_.gather_rows(table.reshaped(bias.buckets, layout.heads), backend_.copy_of(view_of(buckets)), by_head);
  backend_.transpose(by_head, {}, by_distance);
  return by_distance;
}

void AttentionPass::attend(const Stage& stage, DeviceView vectors, DeviceView qkv, Run run, KvCache& cache,
                           DeviceView y) const {
  const Attention& attention = model_.attention_of(stage);
  const HeadLayout& layout = attention.heads;
  const Tables& tables = tables_.at(&attention);
  const DeviceMatrix bias = attention.relative_bias
                                ? bias_by_distance(attention, part_of(vectors, stage, kRelativeBias), run.length)
                                : tables.alibi;
  if (!attention.query_norm.empty()) normalize_heads(stage, vectors, qkv);
  const DeviceMatrix queries = backend_.allocate(qkv.type, run.tokens() * layout.heads, layout.head_size);
  const Heads heads{layout, run.sequences, run.length, cache.length, cache.capacity, queries, cache.keys, cache.values};
  backend_.split_heads(qkv, tables.rotary, heads);
  backend_.attend({.heads = heads,
                   .scale = scale_of(attention),
                   .cap = attention.score_cap / scale_of(attention),
                   .key_bias = bias,
                   .window = attention.window,
                   .all_keys = attention.relative_bias ? run.length : 0});
  backend_.merge_heads(heads, y);
  cache.length += run.length;
}

}  // namespace gptq
