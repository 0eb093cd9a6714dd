#include "storage/tensors/model_weights.h"

#include <spdlog/spdlog.h>

#include <ranges>

#include "kernels/core/error.h"
#include "kernels/core/host_math.h"
#include "storage/formats/decoded_source.h"
#include "storage/io/digest.h"
#include "storage/tensors/tensor_names.h"

namespace gptq {

Config read_config(ModelFiles& files) {
  if (!files.has("config.json") && files.has("adapter_config.json"))
    throw InputError("{} is an adapter alone. Merge it into its base model, and name that.", files.name());
  for (const char* adapter : {"adapter_model.safetensors", "adapter_model.bin"}) {
    if (files.has(adapter)) {
      throw InputError("{} holds an adapter, {}, beside its whole weights. Merge it into them, or move it away.",
                       files.name(), adapter);
    }
  }
  const std::string source = (fs::path(files.name()) / "config.json").string();
  const std::string text = read_file(files.path("config.json"));
  if (std::ssize(text) > kMiB) throw InputError("{} is larger than the limit of 1 MiB", source);
  return parse_config(text, source);
}

bool has_side_head(const ModelFiles& files) {
  return std::ranges::any_of(std::array{"modules.json", "value_head.safetensors", "value_head.bin"},
                             [&](const char* file) { return files.has(file); });
}

DType declared_type(const Config& config) {
  const auto named_in = [](const Config& part, const std::string& otherwise) {
    return part.text("dtype", part.text("torch_dtype", otherwise));
  };
  return float_type_named(named_in(config, named_in(config.object("text_config"), "float32")));
}

ModelWeights::ModelWeights(ModelFiles& files, const Config& config, Use use)
    : model_(describe(config, has_side_head(files))), store_(files) {
  for (const std::string& option : model_.ignored_options)
    spdlog::warn("{} sets '{}', which {} models do not have. As in transformers, it has no effect.", config.source(),
                 option, model_.model_type);
  if (const Config quantization = quantization_of(config);
      use == Use::source ? can_decode(quantization) : must_decode(quantization)) {
    spdlog::info("{} is stored as {}, and is decoded as it is read", files.name(), quantization.text("quant_method"));
    decode_weights(quantization, declared_type(config), store_);
  } else {
    format_ = format_of(config);
  }
  tidy_names(model_, store_);
  for (const Stage& embedding : model_.embeddings()) expect_stage(embedding);
  for (Index layer = 0; layer < model_.layers; ++layer) {
    QuantizationLayout::LayerGrids grids;
    for (const Stage& stage : model_.stages(layer)) grids.push_back(expect_stage(stage));
    if (format_) layout_.grids.push_back(grids);
  }
  expect_stage(model_.entry());
  expect_stage(model_.head());
  if (model_.can_write()) expect_stage(model_.as_language_model().head());
  refuse_strays();
  layout_.type = matrix_types_.size() == 1 ? *matrix_types_.begin() : DType::f32;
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

std::optional<Grid> ModelWeights::grid_of(const Stage& stage) const {
  const Index layer = stage.layer;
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

std::optional<Grid> ModelWeights::expect_stage(const Stage& stage) {
  const auto grid = grid_of(stage);
  for (const SmallTensor& vector : stage.small_tensors) {
    if (vector.name.empty()) continue;
    // Some models have only a part of the biases that their config allows.
    if (vector.part != kBias || (store_.has(vector.name) && (vector.is_allowed || grid)))
      expect(vector.name, TensorInfo::of(DType::f32, vector.shape));
  }
  for (const Linear& linear : stage.linears) {
    const std::string module = model_.prefix(stage.layer) + linear.name;
    if (grid) {
      for (const auto& [name, tensor] : format_->tensors({module, stage.inputs, linear.outputs, *grid}))
        expect(name, tensor);
    } else if (module != model_.names.head || !model_.tied || store_.has(module + ".weight")) {
      const StoredMatrix stored = locate(stage, linear);
      expect(stored.tensor, TensorInfo::of(DType::f32, stored.shape()));
      if (!stage.keeps_f32) matrix_types_.insert(store_.info(stored.tensor).type().value());
    }
  }
  return grid;
}

void ModelWeights::refuse_strays() const {
  for (const auto& [name, tensor] : store_.table()) {
    const auto is_of = [&](const std::string& module) { return name.contains('.' + module + '.'); };
    const auto is_idle_in = [&](const LayerKind& kind) { return std::ranges::any_of(kind.idle_modules, is_of); };
    if (model_.is_in_layers(name) && !expected_.contains(name) && std::ranges::none_of(model_.kinds, is_idle_in)) {
      throw InputError("{}: tensor '{}' has no place in the model that config.json describes", store_.files().name(),
                       name);
    }
  }
}

std::vector<std::string> ModelWeights::other_tensors() const {
  return store_.table() | std::views::keys |
         std::views::filter([&](const std::string& name) { return !expected_.contains(name); }) |
         std::ranges::to<std::vector>();
}

std::string ModelWeights::head_tensor() const {
  const auto contents = [&](const std::string& name) {
    Digest digest;
    store_.add_to(digest, name);
    return digest.hex();
  };
  std::string own = model_.names.head + ".weight";
  std::string embedding = model_.names.embedding + ".weight";
  return model_.tied && (!store_.has(own) || contents(own) == contents(embedding)) ? embedding : own;
}

StoredMatrix ModelWeights::locate(const Stage& stage, const Linear& linear) const {
  if (stage.is_routed()) {
    const Experts& experts = model_.experts_of(stage);
    StoredMatrix slice{
        model_.prefix(stage.layer) + (stage.after == Then::route ? experts.stacks.in : experts.stacks.out),
        linear.outputs,
        stage.inputs,
        false,
        experts.router.experts,
        stage.expert,
        stage.outputs_of(linear).begin,
        stage.outputs()};
    if (store_.has(slice.tensor)) {
      // Where both ways fit, transformers does not transpose either.
      slice.is_transposed = store_.info(slice.tensor).length(1) != slice.all_outputs;
      return slice;
    }
  }
  return {model_.prefix(stage.layer) + linear.name + ".weight", linear.outputs, stage.inputs,
          model_.stores_transposed && stage.layer < model_.layers};
}

void ModelWeights::read_rows(const Stage& embedding, std::span<const Token> rows, HostView target) const {
  for (Index first = 0, end = 1; first < std::ssize(rows); first = end++) {
    while (end < std::ssize(rows) && rows[end] == rows[end - 1] + 1) ++end;
    store_.read(embedding.linears[0].name + ".weight", rows[first] * embedding.inputs, target.row_block({first, end}));
  }
}

void ModelWeights::read_vectors(const Stage& stage, HostView target) const {
  std::ranges::fill(target.span<float>(), 0.0F);
  std::ranges::fill(part_of(target, stage, kChannelScales).span<float>(), 1.0F);
  for (const SmallTensor& vector : stage.small_tensors) {
    if (!expected_.contains(vector.name)) continue;
    const HostView place = target.col_block(vector.place);
    const bool is_one_number = vector.shape == Shape{1};
    store_.read(vector.name, 0, is_one_number ? place.col_block({0, 1}) : place);
    if (is_one_number) std::ranges::fill(place.span<float>(), float{*place.at<float>(0)});
    for (float& value : target.col_block(vector.place).span<float>()) {
      if (vector.offset != 0) value += vector.offset;
      if (!vector.is_allowed && value != 0)
        throw InputError("{}: '{}' is a bias that config.json does not allow", store_.files().name(), vector.name);
    }
  }
}

Reads ModelWeights::reads(const HostStage& target) const {
  const Stage& stage = target.stage;
  Reads reads{[this, &target] { read_vectors(target.stage, target.vectors); }};
  if (target.layout.grid) {
    reads.emplace_back([this, &target] { read_packed(target); });
    return reads;
  }
  for (const Linear& linear : stage.linears) {
    StoredMatrix stored = locate(stage, linear);
    if (stored.tensor == model_.names.head + ".weight") stored.tensor = head_tensor();
    reads.append_range(stored.reads(store_, target.dense().row_block(stage.outputs_of(linear))));
  }
  return reads;
}

void ModelWeights::read_packed(const HostStage& target) const {
  const Stage& stage = target.stage;
  const Grid grid = target.layout.grid.value();
  const std::span<std::int32_t> groups = target.packed().groups.span<std::int32_t>();
  std::vector<std::int32_t> groups_before;
  const std::span<float> levels = target.packed().input_levels.span<float>();
  std::vector<float> levels_before;
  for (const Linear& linear : stage.linears) {
    const std::string module = model_.prefix(stage.layer) + linear.name;
    format_->read(store_, {module, stage.inputs, linear.outputs, grid},
                  target.packed().outputs(stage.outputs_of(linear)));
    if (std::ranges::any_of(groups,
                            [&](std::int32_t group) { return group < 0 || group >= grid.groups(stage.inputs); }))
      throw InputError("{}: {} has a group index that is out of range", store_.files().name(), module);
    if (!groups_before.empty() && !std::ranges::equal(groups, groups_before))
      throw InputError("{}: {} has other groups than the linears that share its input", store_.files().name(), module);
    if (!levels_before.empty() && !std::ranges::equal(levels, levels_before))
      throw InputError("{}: {} rounds its input otherwise than the linears that share it", store_.files().name(),
                       module);
    levels_before.assign(levels.begin(), levels.end());
    groups_before.assign(groups.begin(), groups.end());
  }
}

}  // namespace gptq
