#include "model/forward/recurrent.h"

#include <cmath>

#include "kernels/core/recurrence.h"

namespace gptq {
namespace {

/// Each group has one piece of each of the `sizes`. The order lists all first pieces, then all second ones, and so on.
std::vector<std::int32_t> ungrouping(Index groups, std::initializer_list<Index> sizes) {
  const Index pitch = std::ranges::fold_left(sizes, Index{0}, std::plus());
  std::vector<std::int32_t> order;
  Index first = 0;
  for (const Index size : sizes) {
    for (Index i = 0; i < groups * size; ++i)
      order.push_back(static_cast<std::int32_t>(i / size * pitch + first + i % size));
    first += size;
  }
  return order;
}

/// One row of each of the matrix's stretches of `length` rows.
DeviceView row_of_each(DeviceView matrix, Index length, Index row) {
  return {matrix.at(row), matrix.type, matrix.rows / length, matrix.cols, length * matrix.stride};
}

}  // namespace

RecurrentPass::RecurrentPass(Backend& backend, const Architecture& model) : backend_(backend), model_(model) {
  for (const Recurrent& mixer : model.branches<Recurrent>()) {
    if (!mixer.by_key_head) continue;
    const Index group = mixer.heads / mixer.key_heads;
    const Index values = group * mixer.value_size;
    const auto wide = ungrouping(mixer.key_heads, {mixer.key_size, mixer.key_size, values, values});
    const auto narrow = ungrouping(mixer.key_heads, {group, group});
    orders_[&mixer] = {backend.copy_of(view_of(wide)), backend.copy_of(view_of(narrow))};
  }
}

RecurrentCache RecurrentPass::make_cache(const Stage& stage, DType type, Index sequences) const {
  const Recurrent& mixer = model_.recurrent_of(stage);
  RecurrentCache cache{backend_.allocate(type, sequences * (mixer.taps - 1), mixer.convolved_width()),
                       backend_.allocate(DType::f32, sequences * mixer.heads * mixer.key_size, mixer.value_size)};
  backend_.zero(cache.history);
  backend_.zero(cache.states);
  return cache;
}

DeviceMatrix RecurrentPass::gathered(DeviceView source, DeviceView order) const {
  DeviceMatrix result = backend_.allocate_operand(source.type, source.rows, order.cols);
  backend_.gather_columns(source, order, result);
  return result;
}

void RecurrentPass::remember(DeviceView x, Run run, DeviceView history) const {
  const Index kept = history.rows / run.sequences;
  for (Index slot = 0; slot < kept; ++slot) {
    const Index position = run.length - kept + slot;
    backend_.copy(position < 0 ? row_of_each(history, kept, kept + position) : row_of_each(x, run.length, position),
                  row_of_each(history, kept, slot));
  }
}

void RecurrentPass::recur(const Stage& stage, DeviceView vectors, DeviceView product, DeviceView float_product, Run run,
                          RecurrentCache& cache, DeviceView y) const {
  const Recurrent& mixer = model_.recurrent_of(stage);
  const bool is_mamba = mixer.rule == Recurrent::Rule::mamba2;
  const Index inner = mixer.value_width();
  const Index convolved = mixer.convolved_width();
  std::array<DeviceMatrix, 2> rooms;
  if (mixer.by_key_head) {
    product = rooms[0] = gathered(product, orders_.at(&mixer).of_product);
    float_product = rooms[1] = gathered(float_product, orders_.at(&mixer).of_float_product);
  }
  if (is_mamba) {
    float_product = rooms[1] = backend_.allocate(DType::f32, product.rows, mixer.heads);
    backend_.copy(product.col_block({inner + convolved, product.cols}), float_product);
  }

  const DeviceView x = product.col_block(is_mamba ? Range{inner, inner + convolved} : Range{0, convolved});
  const DeviceMatrix weights = backend_.allocate(DType::f32, mixer.taps, convolved);
  backend_.transpose(part_of(vectors, stage, kConvolution).reshaped(convolved, mixer.taps), {}, weights);
  const auto convolve = [&](Range channels) {
    const DeviceView bias = part_of(vectors, stage, kConvolutionBias);
    DeviceMatrix result = backend_.allocate(DType::f32, x.rows, channels.size());
    backend_.convolve({run.length, x.col_block(channels), cache.history.col_block(channels),
                       weights.col_block(channels), bias.empty() ? bias : bias.col_block(channels), result});
    return result;
  };
  const DeviceMatrix queries_and_keys = convolve(is_mamba ? Range{inner, convolved} : Range{0, convolved - inner});
  const DeviceMatrix values = convolve(is_mamba ? Range{0, inner} : Range{convolved - inner, convolved});
  remember(x, run, cache.history);

  const float inverse_root = 1 / std::sqrt(static_cast<float>(mixer.key_size));
  if (!is_mamba) {  // x / √(Σx² + 1e-6)
    const DeviceView heads = queries_and_keys.reshaped(x.rows * 2 * mixer.key_heads, mixer.key_size);
    backend_.normalize({NormKind::rms, 1e-6F * inverse_root * inverse_root}, heads, heads);
    scale_by(backend_, queries_and_keys, inverse_root);
  }
  const DeviceMatrix outputs = backend_.allocate(DType::f32, x.rows, inner);
  const Index first_step = float_product.cols - mixer.heads;
  recur_in_blocks(backend_,
                  {run.sequences, run.length, is_mamba ? 1 : inverse_root, queries_and_keys, is_mamba, values,
                   float_product.col_block({first_step, float_product.cols}), float_product.col_block({0, first_step}),
                   part_of(vectors, stage, kConstants).reshaped(kHeadConstants, mixer.heads), outputs, cache.states});
  finish(stage, vectors, outputs, product.col_block(is_mamba ? Range{0, inner} : Range{convolved, convolved + inner}),
         y);
}

void RecurrentPass::finish(const Stage& stage, DeviceView vectors, DeviceView outputs, DeviceView gates,
                           DeviceView y) const {
  const Recurrent& mixer = model_.recurrent_of(stage);
  const DeviceView weight = part_of(vectors, stage, kOutputNorm);
  if (mixer.rule == Recurrent::Rule::gated_delta) {
    const DeviceView heads = outputs.reshaped(outputs.rows * mixer.heads, mixer.value_size);
    backend_.normalize({NormKind::rms, model_.norm.epsilon, weight}, heads, heads);
    return backend_.activate(mixer.gate, gates, outputs, y);
  }
  backend_.activate(mixer.gate, gates, outputs, outputs);
  for (const Range group : pieces_of({0, outputs.cols}, outputs.cols / mixer.key_heads))
    backend_.normalize({NormKind::rms, model_.norm.epsilon, weight.col_block(group)}, outputs.col_block(group),
                       y.col_block(group));
}

}  // namespace gptq
