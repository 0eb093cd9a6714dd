#include "model/forward/forward.h"

#include <cmath>

#include "model/forward/hyper_connection.h"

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
    : backend_(backend),
      model_(model),
      compute_(compute),
      precision_(precision),
      attention_(backend, model, longest),
      recurrent_(backend, model) {}

MixerCache Forward::make_cache(const Stage& stage, Index sequences, Index capacity) const {
  if (stage.then == Then::attend) return {.attention = attention_.make_cache(stage, compute_, sequences, capacity)};
  if (stage.then == Then::recur) return {.recurrent = recurrent_.make_cache(stage, compute_, sequences)};
  return {};
}

DeviceView Forward::input(const Stage& stage, const StageWeights& weights, DeviceView source,
                          DeviceMatrix& normed) const {
  const DeviceView rows = source;
  source = rows.col_block(
      {stage.first_input, stage.first_input + (stage.source == kResidual ? model_.hidden : stage.inputs)});
  if (stage.source != kResidual && stage.after != Then::pass_on) return source;
  normed = backend_.allocate_operand(compute_, source.rows, stage.inputs);
  if (stage.after == Then::pass_on) {
    constexpr float kLatentEpsilon = 1e-6F;  // in transformers, whatever the config says
    backend_.normalize({NormKind::rms, kLatentEpsilon, part_of(weights.vectors, stage, kNormWeight)}, source, normed);
  } else if (model_.streams > 1) {
    read_streams(backend_, model_, stage, weights.vectors, rows, normed);
  } else if (const DeviceView projection = part_of(weights.vectors, stage, kProjection); !projection.empty()) {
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
                  DeviceView target, MixerCache* cache) const {
  DeviceMatrix normed;
  const DeviceView exact = input(stage, weights, source, normed);
  const DeviceMatrix float_product = multiply_floats(stage, weights.vectors, exact);
  const DeviceView x = rounded(stage, weights, exact, normed);
  if (stage.linears.empty()) return backend_.copy(x, target);
  if (stage.then == Then::add_to_residual && !stage.is_expert()) return close(stage, weights, x, target);
  if (stage.then == Then::pass_on)
    target = target.col_block({stage.first_result, stage.first_result + stage.outputs()});

  // The product goes straight to the target wherever it has the target's shape.
  const bool mixes = stage.then == Then::attend || stage.then == Then::recur;
  const Index width = stage.outputs() + (stage.then == Then::attend ? attention_.spare_columns(stage) : 0);
  const DeviceMatrix own =
      width == target.cols && !mixes ? DeviceMatrix{} : backend_.allocate_operand(compute_, x.rows, width);
  const DeviceView product = own.empty() ? target : own.top(x.rows);
  multiply(stage, weights, x, product.col_block({0, stage.outputs()}), Update::assign);

  Range rows;
  for (const Run run : mixes ? runs : std::span<const Run>()) {
    rows = {rows.end, rows.end + run.tokens()};
    MixerCache fresh = cache == nullptr ? make_cache(stage, run.sequences, run.length) : MixerCache{};
    MixerCache& used = cache == nullptr ? fresh : *cache;
    if (stage.then == Then::attend) {
      attention_.attend(stage, weights.vectors, product.row_block(rows), source.row_block(rows), run, used.attention,
                        target.row_block(rows));
    } else {
      recurrent_.recur(stage, weights.vectors, product.row_block(rows), float_product.row_block(rows), run,
                       used.recurrent, target.row_block(rows));
    }
  }
  if (stage.then == Then::activate) activate(stage, product, source, target);
  if (stage.then == Then::keep && model_.gives_logits()) {
    scale_by(backend_, product, model_.logit_scale);
    if (model_.logit_cap > 0) backend_.blend({.a = product, .cap = model_.logit_cap, .target = product});
  }
}

void Forward::activate(const Stage& stage, DeviceView product, DeviceView source, DeviceView target) const {
  const Mlp& mlp = model_.mlp_of(stage);
  const DeviceView factors = mlp.gates_layer_input ? source.col_block(model_.layer_inputs.columns_of(stage.layer))
                                                   : product.col_block({target.cols, product.cols});
  backend_.activate(mlp.activation, product.col_block({0, target.cols}), factors, target);
  note(target);
}

DeviceMatrix Forward::multiply_floats(const Stage& stage, DeviceView vectors, DeviceView x) const {
  const DeviceView stored = part_of(vectors, stage, kFloatWeights);
  if (stored.empty()) return {};
  const DeviceMatrix matrix = backend_.allocate(x.type, stored.cols / stage.inputs, stage.inputs);
  backend_.copy(stored.reshaped(matrix.rows, matrix.cols), matrix);
  DeviceMatrix product = backend_.allocate(DType::f32, x.rows, matrix.rows);
  backend_.multiply({.a = x, .b = matrix, .c = product, .transpose_b = true});
  return product;
}

void Forward::route(const Stage& stage, const StageWeights& weights, DeviceView source, DeviceView target,
                    Routing& routing) const {
  DeviceMatrix x;
  backend_.copy(input(stage, weights, source, x), target.col_block({0, model_.hidden}));
  if (target.cols > model_.hidden)
    backend_.copy(multiply_floats(stage, weights.vectors, x), target.col_block({model_.hidden, target.cols}));
  if (const DeviceView own = part_of(weights.vectors, stage, kRouterNorm); !own.empty()) {
    backend_.normalize({NormKind::rms, model_.norm.epsilon, own}, source.col_block({0, model_.hidden}), x);
    scale_by(backend_, x, 1 / std::sqrt(static_cast<float>(model_.hidden)));
  }
  const DeviceMatrix logits = backend_.allocate(DType::f32, x.rows, stage.outputs());
  multiply(stage, weights, x, logits, Update::assign);
  const auto values_of = [&](std::string_view part) {
    return stage.part(part).size() > 0 ? backend_.values_of(part_of(weights.vectors, stage, part))
                                       : std::vector<float>{};
  };
  routing.add(backend_.values_of(logits), values_of(kChoiceBias), values_of(kExpertScales));
}

void Forward::join_experts(const Stage& stage, const StageWeights& weights, DeviceView residual) const {
  const DeviceView sum = residual.col_block(model_.experts_of(stage).sum_columns);
  if (const DeviceView widening = part_of(weights.vectors, stage, kBottleneckOut); !widening.empty()) {
    backend_.multiply({.a = sum,
                       .b = widening.reshaped(model_.hidden, sum.cols),
                       .c = residual.col_block({0, model_.hidden}),
                       .transpose_b = true,
                       .update = Update::add});
  } else {
    add_to_streams(backend_, model_, stage, weights.vectors, sum, residual);
  }
  backend_.zero(sum);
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

void Forward::close(const Stage& stage, const StageWeights& weights, DeviceView x, DeviceView rows) const {
  const DeviceView residual = rows.col_block({0, model_.hidden});
  const auto norm = [&](std::string_view weight, std::string_view bias = {}) {
    return normalization(model_.norm, stage, weights.vectors, weight, bias);
  };
  const bool has_norm = !stage.closing_norm.empty();
  if (model_.adds_plainly(stage) && model_.branch_scale == 1) {
    multiply(stage, weights, x, residual, Update::add);
    if (has_norm) backend_.normalize(norm(kClosingWeight, kClosingBias), residual, residual);
    return;
  }
  const DeviceMatrix branch = backend_.allocate_operand(DType::f32, residual.rows, residual.cols);
  multiply(stage, weights, x, branch, Update::assign);
  if (model_.streams > 1) return add_to_streams(backend_, model_, stage, weights.vectors, branch, rows);
  if (stage.part(kOwnNorm).size() > 0) {
    const DeviceView sum = rows.col_block(model_.mlp_of(stage).joining.value().sum_columns);
    backend_.normalize(norm(kOwnNorm), branch, branch);
    backend_.normalize(norm(kExpertsNorm), sum, sum);
    backend_.blend({.a = branch, .b = sum, .target = branch});
    backend_.zero(sum);
  }
  if (has_norm) backend_.normalize(norm(kClosingWeight, kClosingBias), branch, branch);
  backend_.blend({.a = residual,
                  .b = branch,
                  .factor = model_.branch_scale,
                  .column_scales = part_of(weights.vectors, stage, kLayerScale),
                  .target = residual});
  note(residual);
}

}  // namespace gptq
