#include "storage/weights/model_weights.h"

#include "kernels/error.h"
#include "kernels/host_math.h"
#include "storage/digest.h"
#include "storage/weights/gptq_format.h"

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
  const std::string name = config.text("dtype", config.text("torch_dtype", "float32"));
  return name == name_of(DType::bf16) ? DType::bf16 : name == name_of(DType::f16) ? DType::f16 : DType::f32;
}

ModelWeights::ModelWeights(ModelFiles& files, Architecture model, std::optional<Grid> grid)
    : model_(std::move(model)), store_(files), grid_(grid) {
  if (grid_) check_grid(*grid_, model_);
  expect_matrix(model_.names.embedding + ".weight", {model_.vocabulary, model_.hidden});
  const std::vector<Stage> stages = model_.stages();
  for (Index layer = 0; layer < model_.layers; ++layer) {
    for (const Stage& stage : stages) expect_stage(layer, stage);
  }
  expect_stage(model_.layers, model_.head());
  refuse_strays();
}

void ModelWeights::expect(const std::string& name, const Shape& shape, std::optional<DType> type) {
  const TensorInfo& tensor = store_.info(name);
  const fs::path file = fs::path(store_.files().name()) / tensor.file;
  if (tensor.shape != shape) {
    throw InputError(
        "{}: tensor '{}' has shape {}, but config.json implies {}. "
        "Check that both files come from the same revision of the model.",
        file, name, tensor.shape, shape);
  }
  if (type ? tensor.type() != type : !is_float(tensor.type())) {
    throw InputError("{}: tensor '{}' has type {}, but must be {}", file, name, tensor.dtype,
                     type ? name_of(*type) : "F32, F16 or BF16");
  }
  expected_.insert(name);
}

void ModelWeights::expect_matrix(const std::string& name, const Shape& shape) {
  expect(name, shape);
  const auto type = store_.info(name).type();
  type_ = !type_ || type_ == type ? type : DType::f32;
}

void ModelWeights::expect_stage(Index layer, const Stage& stage) {
  const std::string prefix = model_.prefix(layer);
  const bool is_head = layer == model_.layers;
  if (!stage.norm.empty()) {
    expect(prefix + stage.norm + ".weight", {stage.inputs});
    if (model_.norm.kind == NormKind::layer) expect(prefix + stage.norm + ".bias", {stage.inputs});
  }
  for (const Linear& linear : stage.linears) {
    const std::string module = prefix + linear.name;
    // Some models have only part of the biases that their config allows. The others are zero.
    if (linear.bias && store_.has(module + ".bias")) expect(module + ".bias", {linear.outputs});
    if (grid_ && !is_head) {
      for (const auto& [name, tensor] : packed_tensors(module, *grid_, stage.inputs, linear.outputs)) {
        expect(name, tensor.shape, is_float(tensor.type()) ? std::nullopt : tensor.type());
      }
    } else if (!is_head || !model_.tied || store_.has(module + ".weight")) {
      expect_matrix(module + ".weight", {linear.outputs, stage.inputs});
    }
  }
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

void ModelWeights::read_vectors(Index layer, const Stage& stage, const HostStage& target) const {
  std::ranges::fill(target.vectors.span<float>(), 0.0F);
  const auto read_if_present = [&](const std::string& name, HostView vector) {
    if (expected_.contains(model_.prefix(layer) + name)) store_.read(model_.prefix(layer) + name, 0, vector);
  };
  read_if_present(stage.norm + ".weight", target.norm_weight(stage));
  read_if_present(stage.norm + ".bias", target.norm_bias(stage));
  for (const Linear& linear : stage.linears) {
    read_if_present(linear.name + ".bias", target.bias(stage).col_block(stage.outputs_of(linear)));
  }
}

Reads ModelWeights::matrix_reads(Index layer, const Stage& stage, const HostStage& target) const {
  Reads reads;
  const bool is_head = layer == model_.layers;
  for (const Linear& linear : stage.linears) {
    const std::string module = model_.prefix(layer) + linear.name;
    if (grid_ && !is_head) {
      const HostPackedView part = target.packed(stage, *grid_).outputs(stage.outputs_of(linear));
      reads.emplace_back([this, module, inputs = stage.inputs, part] { read_packed(module, inputs, part); });
      continue;
    }
    const std::string name = is_head ? head_tensor() : module + ".weight";
    const HostView part = target.dense(stage, form().type).row_block(stage.outputs_of(linear));
    for (const Range rows : pieces_of({0, part.rows}, ceil_div(kBytesPerRead, part.row_bytes()))) {
      reads.emplace_back([this, name, part, rows] { store_.read(name, rows.begin * part.cols, part.row_block(rows)); });
    }
  }
  return reads;
}

void ModelWeights::read_packed(const std::string& module, Index inputs, const HostPackedView& target) const {
  for (const auto& [suffix, part] : {std::pair{".qweight", target.words}, {".scales", target.scales}}) {
    const HostMatrix whole = host_matrix(part.type, part.rows, part.cols);
    store_.read(module + suffix, 0, whole);
    convert(whole, part);
  }
  const auto require = [&](const char* suffix, const std::vector<std::int32_t>& wanted, const char* otherwise) {
    std::vector<std::int32_t> found(wanted.size());
    store_.read(module + suffix, 0, view_of(found));
    if (found != wanted) throw InputError("{}: {} has {}, which is not read", store_.files().name(), module, otherwise);
  };
  require(".qzeros", zero_point_words(grid_.value(), inputs, target.words.cols),
          "zero points that are not the middle code");
  require(".g_idx", group_indices(grid_.value(), inputs), "shuffled groups (act-order)");
}

}  // namespace gptq
