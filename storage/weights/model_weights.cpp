#include "storage/weights/model_weights.h"

#include "kernels/error.h"
#include "kernels/host_math.h"
#include "storage/digest.h"

namespace gptq {
namespace {

constexpr Index kBytesPerRead = 64 * kMiB;

}  // namespace

Config read_config(ModelFiles& files) {
  const std::string source = (fs::path(files.name()) / "config.json").string();
  const std::string text = read_file(files.path("config.json"));
  if (std::ssize(text) > kMiB) throw InputError("{} is larger than the limit of 1 MiB", source);
  return {parse_json<OrderedJson>(text, source), source};
}

DType declared_type(const Config& config) {
  return float_type_named(config.text("dtype", config.text("torch_dtype", "float32")));
}

ModelWeights::ModelWeights(ModelFiles& files, const Config& config)
    : model_(describe(config)), format_(format_of(config)), store_(files) {
  expect_floats(model_.names.embedding + ".weight", {model_.vocabulary, model_.hidden});
  const std::vector<Stage> stages = model_.stages();
  for (Index layer = 0; layer < model_.layers; ++layer) {
    ModelForm::LayerGrids grids;
    for (const Stage& stage : stages) grids.push_back(expect_stage(layer, stage));
    if (format_) form_.grids.push_back(grids);
  }
  expect_stage(model_.layers, model_.head());
  refuse_strays();
  form_.type = matrix_types_.size() == 1 ? *matrix_types_.begin() : DType::f32;
}

void ModelWeights::expect(const std::string& name, const TensorInfo& wanted) {
  const TensorInfo& tensor = store_.info(name);
  const fs::path file = fs::path(store_.files().name()) / tensor.file;
  if (tensor.shape != wanted.shape) {
    throw InputError(
        "{}: tensor '{}' has shape {}, but config.json implies {}. "
        "Check that both files come from the same revision of the model.",
        file, name, tensor.shape, wanted.shape);
  }
  if (is_float(wanted.type()) ? !is_float(tensor.type()) : tensor.dtype != wanted.dtype) {
    throw InputError("{}: tensor '{}' has type {}, but must be {}", file, name, tensor.dtype,
                     is_float(wanted.type()) ? "F32, F16 or BF16" : wanted.dtype);
  }
  expected_.insert(name);
}

void ModelWeights::expect_floats(const std::string& name, const Shape& shape) {
  expect(name, TensorInfo::of(DType::f32, shape));
  if (shape.size() == 2) matrix_types_.insert(store_.info(name).type().value());
}

std::optional<Grid> ModelWeights::grid_of(Index layer, const Stage& stage) const {
  if (!format_ || layer == model_.layers) return std::nullopt;
  std::set<std::optional<Grid>> grids;
  for (const Linear& linear : stage.linears)
    grids.insert(format_->grid_of(store_, {model_.prefix(layer) + linear.name, stage.inputs, linear.outputs}));
  if (grids.size() > 1) {
    throw InputError("{}: {}{} is not quantized like the other linears that read its input", store_.files().name(),
                     model_.prefix(layer), stage.linears[0].name);
  }
  const auto grid = *grids.begin();
  if (grid) check_grid(*grid, stage, model_);
  return grid;
}

std::optional<Grid> ModelWeights::expect_stage(Index layer, const Stage& stage) {
  const std::string prefix = model_.prefix(layer);
  if (!stage.norm.empty()) {
    expect_floats(prefix + stage.norm + ".weight", {stage.inputs});
    if (model_.norm.kind == NormKind::layer) expect_floats(prefix + stage.norm + ".bias", {stage.inputs});
  }
  const auto grid = grid_of(layer, stage);
  for (const Linear& linear : stage.linears) {
    const std::string module = prefix + linear.name;
    // Some models have only part of the biases that their config allows. The others are zero.
    if ((linear.bias || grid) && store_.has(module + ".bias")) expect_floats(module + ".bias", {linear.outputs});
    if (grid) {
      for (const auto& [name, tensor] : format_->tensors({module, stage.inputs, linear.outputs, *grid}))
        expect(name, tensor);
    } else if (layer < model_.layers || !model_.tied || store_.has(module + ".weight")) {
      expect_floats(module + ".weight", {linear.outputs, stage.inputs});
    }
  }
  return grid;
}

void ModelWeights::refuse_strays() const {
  for (const auto& [name, tensor] : store_.table()) {
    // Old files keep RoPE's frequencies, which follow from the config.
    if (name.starts_with(model_.names.layers + '.') && !expected_.contains(name) && !name.ends_with(".inv_freq")) {
      throw InputError("{}: tensor '{}' has no place in the model that config.json describes", store_.files().name(),
                       name);
    }
  }
}

std::string ModelWeights::head_tensor() const {
  const auto contents = [&](const std::string& name) {
    Digest digest;
    store_.stream(name, [&](Index /*offset*/, std::span<const std::byte> bytes) { digest.add(bytes); });
    return digest.hex();
  };
  std::string own = model_.names.head + ".weight";
  std::string embedding = model_.names.embedding + ".weight";
  return model_.tied && (!store_.has(own) || contents(own) == contents(embedding)) ? embedding : own;
}

void ModelWeights::read_embedding(std::span<const Token> tokens, HostView target) const {
  for (Index first = 0, end = 1; first < std::ssize(tokens); first = end++) {
    while (end < std::ssize(tokens) && tokens[end] == tokens[end - 1] + 1) ++end;
    store_.read(model_.names.embedding + ".weight", tokens[first] * model_.hidden, target.row_block({first, end}));
  }
}

void ModelWeights::read_vectors(Index layer, const HostStage& target) const {
  const Stage& stage = target.stage;
  std::ranges::fill(target.vectors.span<float>(), 0.0F);
  std::ranges::fill(target.part(kSteps).span<float>(), 1.0F);
  const auto read_if_present = [&](const std::string& name, HostView vector) {
    if (expected_.contains(model_.prefix(layer) + name)) store_.read(model_.prefix(layer) + name, 0, vector);
  };
  read_if_present(stage.norm + ".weight", target.part(kNormWeight));
  read_if_present(stage.norm + ".bias", target.part(kNormBias));
  for (const Linear& linear : stage.linears) {
    const HostView bias = target.part(kBias).col_block(stage.outputs_of(linear));
    read_if_present(linear.name + ".bias", bias);
    // AutoGPTQ gave every module a bias of zeros.
    if (!linear.bias && !std::ranges::all_of(bias.span<float>(), [](float value) { return value == 0; }))
      throw InputError("{}: {}{} has a bias that config.json does not allow", store_.files().name(),
                       model_.prefix(layer), linear.name);
  }
}

Reads ModelWeights::reads(Index layer, const HostStage& target) const {
  Reads reads{[this, layer, &target] { read_vectors(layer, target); }};
  if (target.form.grid) {
    reads.emplace_back([this, layer, &target] { read_packed(layer, target); });
    return reads;
  }
  for (const Linear& linear : target.stage.linears) {
    const std::string name = layer == model_.layers ? head_tensor() : model_.prefix(layer) + linear.name + ".weight";
    const HostView part = target.dense().row_block(target.stage.outputs_of(linear));
    for (const Range rows : pieces_of({0, part.rows}, ceil_div(kBytesPerRead, part.row_bytes()))) {
      reads.emplace_back([this, name, part, rows] { store_.read(name, rows.begin * part.cols, part.row_block(rows)); });
    }
  }
  return reads;
}

void ModelWeights::read_packed(Index layer, const HostStage& target) const {
  const Stage& stage = target.stage;
  const Grid grid = target.form.grid.value();
  const std::span<std::int32_t> groups = target.packed().groups.span<std::int32_t>();
  std::vector<std::int32_t> groups_before;
  for (const Linear& linear : stage.linears) {
    const std::string module = model_.prefix(layer) + linear.name;
    format_->read(store_, {module, stage.inputs, linear.outputs, grid},
                  target.packed().outputs(stage.outputs_of(linear)));
    if (std::ranges::any_of(groups,
                            [&](std::int32_t group) { return group < 0 || group >= grid.groups(stage.inputs); }))
      throw InputError("{}: {} has a group index that is out of range", store_.files().name(), module);
    if (!groups_before.empty() && !std::ranges::equal(groups, groups_before))
      throw InputError("{}: {} has other groups than the linears that share its input", store_.files().name(), module);
    groups_before.assign(groups.begin(), groups.end());
  }
}

}  // namespace gptq
