#include "model/forward.h"

namespace gptq {

StageWeights unpack(Backend& backend, const DeviceStage& tensors, DType compute) {
  StageWeights weights{tensors.vectors,
                       backend.allocate_operand(compute, tensors.stage.inputs, tensors.stage.outputs())};
  if (tensors.form.grid) {
    backend.dequantize(tensors.packed(), *tensors.form.grid, weights.matrix);
  } else {
    backend.transpose(tensors.dense(), {}, weights.matrix);
  }
  return weights;
}

Forward::Forward(Backend& backend, const Architecture& model, DType compute, Index longest)
    : backend_(backend),
      norm_(model.norm),
      activation_(model.mlp.activation),
      compute_(compute),
      attention_(backend, model.attention, longest) {}

DeviceView Forward::input(const Stage& stage, const StageWeights& weights, DeviceView source,
                          DeviceMatrix& normed) const {
  if (stage.norm.empty()) return source;
  const DeviceView bias = norm_.kind == NormKind::layer ? part_of(weights.vectors, stage, kNormBias) : DeviceView{};
  normed = backend_.allocate_operand(compute_, source.rows, source.cols);
  backend_.normalize({norm_.kind, norm_.epsilon, part_of(weights.vectors, stage, kNormWeight), bias}, source, normed);
  return normed;
}

void Forward::run(const Stage& stage, const StageWeights& weights, std::span<const Run> runs, DeviceView source,
                  DeviceView target, KvCache* cache) const {
  DeviceMatrix normed;
  const DeviceView x = input(stage, weights, source, normed);

  // The product goes straight to the target wherever it has the target's shape.
  const DeviceMatrix own =
      stage.outputs() == target.cols ? DeviceMatrix{} : backend_.allocate_operand(compute_, x.rows, stage.outputs());
  const DeviceView product = own.empty() ? target : own.top(x.rows);
  backend_.multiply({.a = x,
                     .b = weights.matrix,
                     .c = product,
                     .update = stage.then == Then::add_to_residual ? Update::add : Update::assign});
  if (stage.has_bias()) backend_.add_bias(part_of(weights.vectors, stage, kBias), product);

  if (stage.then == Then::attend) attend(product, runs, target, cache);
  if (stage.then == Then::activate) backend_.activate(activation_, product, target);
}

void Forward::attend(DeviceView qkv, std::span<const Run> runs, DeviceView target, KvCache* cache) const {
  Index first = 0;
  for (const Run run : runs) {
    const Range rows{first, first + run.tokens()};
    KvCache fresh = cache == nullptr ? make_cache(run.sequences, run.length) : KvCache{};
    attention_.attend(qkv.row_block(rows), run, cache == nullptr ? fresh : *cache, target.row_block(rows));
    first = rows.end;
  }
}

}  // namespace gptq
