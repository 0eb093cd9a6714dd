#include "model/forward/attention.h"

#include <cmath>

#include "kernels/core/attention.h"

namespace gptq {
namespace {

float scale_of(const Attention& attention) {
  return attention.scale.value_or(1 / std::sqrt(static_cast<float>(attention.heads.head_size)));
}

using Order = std::vector<std::int32_t>;

void append(Order& order, Index first, Index count, Index step = 1) {
  for (Index i = 0; i < count; ++i) order.push_back(static_cast<std::int32_t>(first + i * step));
}

/// The first `size` columns of each of so many heads, which are `pitch` apart.
Order heads_from(Index first, Index count, Index size, Index pitch) {
  Order order;
  for (Index head = 0; head < count; ++head) append(order, first + head * pitch, size);
  return order;
}

/// Puts the rotated elements first, paired as Backend::split_heads has them, and pads the values to the keys' size.
/// The queries are found among their own columns, and the rest in the product followed by the rotated key.
Order latent_order(const Attention& attention, const Latent& latent) {
  const Index heads = attention.heads.heads;
  const Index size = attention.heads.head_size;
  const Index plain = size - latent.rotated;
  Order order;
  const auto add_head = [&](Index first_rotated, Index first_plain) {
    const Index step = latent.interleaved ? 2 : 1;
    append(order, first_rotated, latent.rotated / 2, step);
    append(order, first_rotated + (latent.interleaved ? 1 : latent.rotated / 2), latent.rotated / 2, step);
    append(order, first_plain, plain);
  };
  for (Index head = 0; head < heads; ++head) add_head(head * size + plain, head * size);
  for (Index head = 0; head < heads; ++head)
    add_head(attention.values_of(heads - 1).end, attention.values_of(head).begin - plain);
  for (Index head = 0; head < heads; ++head) {
    append(order, attention.values_of(head).begin, latent.value_size);
    append(order, -1, size - latent.value_size, 0);
  }
  return order;
}

Order order_of(const Attention& attention) {
  if (attention.latent) return latent_order(attention, *attention.latent);
  if (attention.keys == Keys::reused || !(attention.gated || attention.keys_are_values)) return {};
  const HeadLayout& heads = attention.heads;
  const Index pitch = (attention.gated ? 2 : 1) * heads.head_size;
  const Index key_width = heads.kv_heads * heads.head_size;
  Order order = heads_from(0, heads.heads, heads.head_size, pitch);
  append(order, heads.heads * pitch, key_width);
  append(order, heads.heads * pitch + (attention.keys_are_values ? 0 : key_width), key_width);
  return order;
}

Order output_order_of(const Attention& attention) {
  const Index size = attention.heads.head_size;
  if (attention.gated) return heads_from(size, attention.heads.heads, size, 2 * size);
  return attention.value_size() < size ? heads_from(0, attention.heads.heads, attention.value_size(), size) : Order{};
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
    if (const Order order = order_of(attention); !order.empty()) tables.order = backend.copy_of(view_of(order));
    if (const Order order = output_order_of(attention); !order.empty())
      tables.output_order = backend.copy_of(view_of(order));
  }
}

Index AttentionPass::spare_columns(const Stage& stage) const {
  const Attention& attention = model_.attention_of(stage);
  return attention.latent                 ? attention.latent->rotated
         : attention.keys == Keys::reused ? attention.kept_columns.size()
                                          : 0;
}

DeviceView AttentionPass::arrange(const Stage& stage, DeviceView product, DeviceView source, DeviceMatrix& room) const {
  const Attention& attention = model_.attention_of(stage);
  const DeviceView order = tables_.at(&attention).order;
  if (order.empty()) return product;
  room = backend_.allocate_operand(product.type, product.rows, order.cols);
  Range rest{0, order.cols};
  if (const auto& latent = attention.latent) {
    rest.begin = attention.heads.heads * attention.heads.head_size;
    const Index first_query = latent->query_rank > 0 ? stage.first_result : 0;
    backend_.gather_columns(source.col_block({first_query, first_query + rest.begin}), order.col_block({0, rest.begin}),
                            room.col_block({0, rest.begin}));
    backend_.copy(source.col_block({stage.first_result - latent->rotated, stage.first_result}),
                  product.col_block({stage.outputs(), product.cols}));
  }
  backend_.gather_columns(product, order.col_block(rest), room.col_block(rest));
  return room;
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
  const Attention& attention = model_.attention_of(stage);
  const HeadLayout& layout = attention.heads;
  const auto normalize = [&](Index first, Index heads, std::string_view weight) {
    const Index width = heads * layout.head_size;
    for (const Range span : pieces_of({first, first + width}, attention.norms_span_heads ? width : layout.head_size))
      backend_.normalize(normalization(model_.norm, stage, vectors, weight), qkv.col_block(span), qkv.col_block(span));
  };
  if (!attention.query_norm.empty()) normalize(0, layout.heads, kQueryNorm);
  if (!attention.key_norm.empty()) normalize(layout.column(0, layout.group()), layout.kv_heads, kKeyNorm);
  if (attention.normalizes_values) normalize(layout.column(0, layout.group() + 1), layout.kv_heads, {});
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

void AttentionPass::attend(const Stage& stage, DeviceView vectors, DeviceView product, DeviceView source, Run run,
                           KvCache& cache, DeviceView target) const {
  const Attention& attention = model_.attention_of(stage);
  const HeadLayout& layout = attention.heads;
  const Tables& tables = tables_.at(&attention);
  const DeviceMatrix bias = attention.relative_bias
                                ? bias_by_distance(attention, part_of(vectors, stage, kRelativeBias), run.length)
                                : tables.alibi;
  DeviceMatrix room;
  const DeviceView qkv = arrange(stage, product, source, room);
  normalize_heads(stage, vectors, qkv);
  const Range of_queries{0, layout.heads * layout.head_size};
  const DeviceView keys_and_values = qkv.col_block({of_queries.end, qkv.cols});
  if (attention.keys == Keys::kept) backend_.copy(keys_and_values, source.col_block(attention.kept_columns));
  if (attention.keys == Keys::reused) backend_.copy(source.col_block(attention.kept_columns), keys_and_values);

  const DeviceMatrix queries = backend_.allocate(qkv.type, run.tokens() * layout.heads, layout.head_size);
  const Heads heads{layout, run.sequences, run.length, cache.length, cache.capacity, queries, cache.keys, cache.values};
  backend_.split_heads(qkv, tables.rotary, heads);
  attend_in_tiles(backend_, {.heads = heads,
                             .scale = scale_of(attention),
                             .cap = attention.score_cap / scale_of(attention),
                             .key_bias = bias,
                             .window = attention.window,
                             .all_keys = attention.bidirectional ? run.length : 0});
  cache.length += run.length;

  const DeviceView y =
      target.col_block({stage.first_result, stage.first_result + layout.heads * attention.value_size()});
  if (tables.output_order.empty()) return backend_.merge_heads(heads, y);
  const DeviceView merged = qkv.col_block(of_queries);
  backend_.merge_heads(heads, merged);
  backend_.gather_columns(attention.gated ? product : merged, tables.output_order, y);
  if (attention.gated) backend_.activate(Activation::sigmoid, y, merged, y);
}

}  // namespace gptq
