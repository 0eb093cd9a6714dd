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
    : backend_(backend), model_(model), compute_(compute), attention_(backend, model, longest) {}

DeviceView Forward::input(const Stage& stage, const StageWeights& weights, DeviceView source,
                          DeviceMatrix& normed) const {
  if (stage.source != kResidual) return source;
  normed = backend_.allocate_operand(compute_, source.rows, stage.inputs);
  if (const DeviceView projection = part_of(weights.vectors, stage, kProjection); !projection.empty()) {
    const DeviceMatrix narrow = backend_.allocate_operand(DType::f32, source.rows, stage.inputs);
    backend_.multiply(
        {.a = source, .b = projection.reshaped(stage.inputs, source.cols), .c = narrow, .transpose_b = true});
    backend_.copy(narrow, normed);
  } else if (stage.norm.empty()) {
    backend_.copy(source, normed);
  } else {
    backend_.normalize(normalization(model_.norm, stage, weights.vectors, kNormWeight), source, normed);
  }
  return normed;
}

void Forward::run(const Stage& stage, const StageWeights& weights, std::span<const Run> runs, DeviceView source,
                  DeviceView target, KvCache* cache) const {
  DeviceMatrix normed;
  const DeviceView x = input(stage, weights, source, normed);
  if (stage.linears.empty()) return backend_.copy(x, target);
  if (stage.then == Then::add_to_residual && !stage.is_expert()) return close(stage, weights, x, target);

  // The product goes straight to the target wherever it has the target's shape.
  const DeviceMatrix own =
      stage.outputs() == target.cols ? DeviceMatrix{} : backend_.allocate_operand(compute_, x.rows, stage.outputs());
  const DeviceView product = own.empty() ? target : own.top(x.rows);
  multiply(stage, weights, x, product, Update::assign);
  if (stage.then == Then::attend) attend(stage, weights.vectors, product, runs, target, cache);
  if (stage.then == Then::activate) backend_.activate(model_.mlp.activation, product, target);
  if (stage.then == Then::keep && model_.logit_cap > 0)
    backend_.blend({.a = product, .cap = model_.logit_cap, .target = product});
}

void Forward::multiply(const Stage& stage, const StageWeights& weights, DeviceView x, DeviceView product,
                       Update update) const {
  backend_.multiply({.a = x, .b = weights.matrix, .c = product, .update = update});
  if (stage.has_bias()) backend_.add_bias(part_of(weights.vectors, stage, kBias), product);
}

void Forward::close(const Stage& stage, const StageWeights& weights, DeviceView x, DeviceView residual) const {
  if (stage.closing_norm.empty()) return multiply(stage, weights, x, residual, Update::add);
  const Normalization norm = normalization(model_.norm, stage, weights.vectors, kClosingWeight);
  if (model_.closing == Closing::residual) {
    multiply(stage, weights, x, residual, Update::add);
    return backend_.normalize(norm, residual, residual);
  }
  const DeviceMatrix branch = backend_.allocate_operand(DType::f32, residual.rows, residual.cols);
  multiply(stage, weights, x, branch, Update::assign);
  backend_.normalize(norm, branch, branch);
  backend_.blend({.a = residual, .b = branch, .target = residual});
}

void Forward::attend(const Stage& stage, DeviceView vectors, DeviceView qkv, std::span<const Run> runs,
                     DeviceView target, KvCache* cache) const {
  Index first = 0;
  for (const Run run : runs) {
    const Range rows{first, first + run.tokens()};
    KvCache fresh = cache == nullptr ? make_cache(run.sequences, run.length) : KvCache{};
    attention_.attend(stage, vectors, qkv.row_block(rows), run, cache == nullptr ? fresh : *cache,
                      target.row_block(rows));
    first = rows.end;
  }
}

}  // namespace gptq
