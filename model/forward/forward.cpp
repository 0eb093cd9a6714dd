#include "model/forward/forward.h"

namespace gptq {

namespace {

RoundedInputs inputs_of(Backend& backend, const DeviceStage& tensors) {
  RoundedInputs inputs{tensors.layout.grid.value_or(Grid{}).inputs};
  if (inputs.grid.is_stored()) {
    inputs.levels = backend.allocate(DType::f32, 1, kInputLevels);
    backend.copy(tensors.packed().input_levels, inputs.levels);
  }
  return inputs;
}

/// `target` has the same elements in the shape of `source`, but for padding.
DeviceView in_strips(Backend& backend, DeviceView source, DeviceView target) {
  if (source.empty()) return source;
  const DeviceView strips = target.reshaped(target.size() / kStrip, kStrip);
  Range rows;
  for (const Range outputs : pieces_of({0, source.cols}, kStrip)) {
    rows = {rows.end, rows.end + source.rows};
    if (outputs.size() < kStrip) backend.zero(strips.row_block(rows));
    backend.copy(source.col_block(outputs), strips.block(rows, {0, outputs.size()}));
  }
  return strips;
}

}  // namespace

StageWeights keep_as_stored(Backend& backend, const DeviceStage& tensors) {
  StageWeights weights{tensors.vectors, inputs_of(backend, tensors), {}, {.dense = tensors.dense()}, tensors.block};
  if (!tensors.layout.grid) return weights;
  const Grid grid = *tensors.layout.grid;
  const Index padded = round_up(tensors.stage.outputs(), kStrip);
  weights.block = backend.allocate(DType::u8, 1, DevicePacked::bytes(grid, tensors.stage.inputs, padded));
  const DevicePacked source = tensors.packed();
  const auto room = DevicePacked::within(weights.block, grid, tensors.stage.inputs, padded);
  backend.copy(source.groups, room.groups);
  weights.stored = {
      .strips = {in_strips(backend, source.words, room.words), in_strips(backend, source.scales, room.scales),
                 in_strips(backend, source.zeros, room.zeros), room.groups},
      .grid = grid};
  return weights;
}

StageWeights unpack(Backend& backend, const DeviceStage& tensors, DType compute) {
  StageWeights weights{tensors.vectors, inputs_of(backend, tensors),
                       backend.allocate_operand(compute, tensors.stage.inputs, tensors.stage.outputs())};
  if (tensors.layout.grid) {
    backend.dequantize(tensors.packed(), *tensors.layout.grid, weights.matrix);
  } else {
    backend.transpose(tensors.dense(), {}, weights.matrix);
  }
  return weights;
}

Forward::Forward(Backend& backend, const Architecture& model, DType compute, Index longest, Precision precision)
    : backend_(backend), model_(model), compute_(compute), precision_(precision), attention_(backend, model, longest) {}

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
    backend_.normalize(normalization(model_.norm, stage, weights.vectors, kNormWeight, kNormBias), source, normed);
  }
  return normed;
}

DeviceView Forward::rounded(const Stage& stage, const StageWeights& weights, DeviceView x, DeviceMatrix& room) const {
  if (!weights.inputs.grid.rounds()) return x;
  if (room.empty()) room = backend_.allocate_operand(compute_, x.rows, x.cols);
  backend_.round_inputs(
      {weights.inputs.grid, weights.inputs.levels, part_of(weights.vectors, stage, kChannelScales), x, room});
  return room;
}

void Forward::run(const Stage& stage, const StageWeights& weights, std::span<const Run> runs, DeviceView source,
                  DeviceView target, KvCache* cache) const {
  DeviceMatrix normed;
  const DeviceView x = rounded(stage, weights, input(stage, weights, source, normed), normed);
  if (stage.linears.empty()) return backend_.copy(x, target);
  if (stage.then == Then::add_to_residual && !stage.is_expert()) return close(stage, weights, x, target);

  // The product goes straight to the target wherever it has the target's shape.
  const DeviceMatrix own =
      stage.outputs() == target.cols ? DeviceMatrix{} : backend_.allocate_operand(compute_, x.rows, stage.outputs());
  const DeviceView product = own.empty() ? target : own.top(x.rows);
  multiply(stage, weights, x, product, Update::assign);
  if (stage.then == Then::attend) attend(stage, weights.vectors, product, runs, target, cache);
  if (stage.then == Then::activate) {
    backend_.activate(model_.mlp_of(stage).activation, product, target);
    note(target);
  }
  if (stage.then == Then::keep && model_.gives_logits() && model_.logit_cap > 0)
    backend_.blend({.a = product, .cap = model_.logit_cap, .target = product});
}

std::vector<float> Forward::router_logits(const Stage& stage, const StageWeights& weights, DeviceView x) const {
  const DeviceMatrix logits = backend_.allocate(DType::f32, x.rows, stage.outputs());
  multiply(stage, weights, x, logits, Update::assign);
  return backend_.values_of(logits);
}

void Forward::multiply(const Stage& stage, const StageWeights& weights, DeviceView x, DeviceView product,
                       Update update) const {
  if (weights.matrix.empty()) {
    backend_.multiply_thin({x, weights.stored.dense, weights.stored.strips, weights.stored.grid, product, update});
  } else {
    backend_.multiply({.a = x, .b = weights.matrix, .c = product, .update = update, .precision = precision_});
  }
  if (stage.has_bias()) backend_.add_bias(part_of(weights.vectors, stage, kBias), product);
  if (stage.layer < model_.layers) note(product);
}

void Forward::close(const Stage& stage, const StageWeights& weights, DeviceView x, DeviceView residual) const {
  if (stage.closing_norm.empty()) return multiply(stage, weights, x, residual, Update::add);
  const Normalization norm = normalization(model_.norm, stage, weights.vectors, kClosingWeight, kClosingBias);
  if (model_.modules_of(stage).closing == Closing::residual) {
    multiply(stage, weights, x, residual, Update::add);
    return backend_.normalize(norm, residual, residual);
  }
  const DeviceMatrix branch = backend_.allocate_operand(DType::f32, residual.rows, residual.cols);
  multiply(stage, weights, x, branch, Update::assign);
  backend_.normalize(norm, branch, branch);
  backend_.blend({.a = residual, .b = branch, .target = residual});
  note(residual);
}

void Forward::attend(const Stage& stage, DeviceView vectors, DeviceView qkv, std::span<const Run> runs,
                     DeviceView target, KvCache* cache) const {
  Index first = 0;
  for (const Run run : runs) {
    const Range rows{first, first + run.tokens()};
    KvCache fresh = cache == nullptr ? make_cache(stage, run.sequences, run.length) : KvCache{};
    attention_.attend(stage, vectors, qkv.row_block(rows), run, cache == nullptr ? fresh : *cache,
                      target.row_block(rows));
    first = rows.end;
  }
}

}  // namespace gptq
