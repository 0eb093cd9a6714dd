// The "pack-quantized" format of compressed-tensors, whose matrices are the transposes of GPTQ's.

#include <map>
#include <set>

#include "kernels/error.h"
#include "kernels/host_math.h"
#include "storage/weights/packed_format.h"

namespace gptq {
namespace {

void write_transposed(const TensorSink& sink, const std::string& name, HostView matrix) {
  for (const Range cols : pieces_of({0, matrix.cols}, 256)) {
    const HostMatrix rows = host_matrix(matrix.type, cols.size(), matrix.rows);
    transpose(matrix.col_block(cols), rows);
    sink.write(name, rows, cols.begin * rows.row_bytes());
  }
}

OrderedJson group_settings(Grid grid, const OrderedJson& targets) {
  const bool per_row = grid.group_size == kPerRow;
  OrderedJson weights{{"num_bits", grid.bits},
                      {"type", "int"},
                      {"symmetric", !grid.asymmetric},
                      {"strategy", per_row ? "channel" : "group"},
                      {"group_size", per_row ? OrderedJson() : OrderedJson(grid.group_size)},
                      {"dynamic", false}};
  if (grid.shuffled) weights["actorder"] = "group";
  return {{"targets", targets}, {"format", "pack-quantized"}, {"weights", weights}, {"input_activations", nullptr}};
}

class CompressedTensorsFormat final : public PackedFormat {
 public:
  explicit CompressedTensorsFormat(const std::optional<Config>& settings) {
    if (!settings) return;
    settings->refuse_unless("kv_cache_scheme", nullptr);
    if (!settings->object("transform_config").values().empty())
      settings->refuse("transform_config", "which is not implemented");
    const Config groups = settings->object("config_groups");
    for (const auto& [name, value] : groups.values().items()) {
      const Config group = groups.object(name);
      group.refuse_unless("input_activations", nullptr);
      group.refuse_unless("output_activations", nullptr);
      group.object("weights").refuse_unless("type", "int");
      (group.has("format") ? group : *settings).refuse_unless("format", "pack-quantized");
    }
  }

  [[nodiscard]] std::string name() const override { return "compressed-tensors"; }

  [[nodiscard]] TensorTable tensors(const PackedModule& module) const override {
    const Grid grid = module.grid;
    const Index groups = grid.groups(module.inputs);
    TensorTable table{
        {module.name + ".weight_packed", TensorInfo::of(DType::i32, {module.outputs, grid.words(module.inputs)})},
        {module.name + ".weight_scale", TensorInfo::of(DType::f16, {module.outputs, groups})},
        {module.name + ".weight_shape", {.dtype = "I64", .shape = {2}, .bytes = sizeof(std::array<Index, 2>)}}};
    if (grid.asymmetric)
      table[module.name + ".weight_zero_point"] = TensorInfo::of(DType::i32, {grid.words(module.outputs), groups});
    if (grid.shuffled) table[module.name + ".weight_g_idx"] = TensorInfo::of(DType::i32, {module.inputs});
    return table;
  }

  void write(const PackedModule& module, const HostPacked& packed, const TensorSink& sink) const override {
    const std::vector<std::int32_t> shape{static_cast<std::int32_t>(module.outputs), 0,
                                          static_cast<std::int32_t>(module.inputs), 0};
    sink.write(module.name + ".weight_shape", view_of(shape), 0);  // as two little-endian int64
    write_transposed(sink, module.name + ".weight_packed", packed.words);
    write_transposed(sink, module.name + ".weight_scale", packed.scales);
    if (module.grid.asymmetric)
      write_transposed(sink, module.name + ".weight_zero_point", pack_zero_points(module, packed.zeros, 0));
    if (module.grid.shuffled) sink.write(module.name + ".weight_g_idx", packed.groups, 0);
  }

  [[nodiscard]] OrderedJson config(const Architecture& model, const ModelForm& form) const override {
    std::map<std::optional<Grid>, std::vector<std::string>> modules{{std::nullopt, {}}};
    // transformers renames some heads and routers as it loads them.
    std::set<std::string> in_floats{model.names.head, "lm_head"};
    if (model.mlp.mixture.experts > 0) in_floats.insert(R"(re:.*\.gate$)");
    std::ranges::remove_copy(in_floats, std::back_inserter(modules[std::nullopt]), "");
    // The class names all the linears only in a plain decoder.
    const bool by_class = !model.is_encoder() && model.input.width == 0 && !model.names.base.empty();
    const std::vector<Stage> stages = model.stages();
    for (Index layer = 0; layer < model.layers; ++layer) {
      for (std::size_t i = 0; i < stages.size(); ++i) {
        for (const Linear& linear : stages[i].linears)
          modules[form.at(layer, i).grid].push_back(model.prefix(layer) + linear.name);
      }
    }
    OrderedJson groups;
    for (const auto& [grid, names] : modules) {
      const std::string key = fmt::format("group_{}", groups.size());
      if (grid)
        groups[key] = group_settings(
            *grid, by_class && modules.size() == 2 ? OrderedJson::array({"Linear"}) : OrderedJson(names));
    }
    return {{"quant_method", "compressed-tensors"},
            {"format", "pack-quantized"},
            {"quantization_status", "compressed"},
            {"ignore", modules[std::nullopt]},
            {"config_groups", groups}};
  }

  [[nodiscard]] std::vector<std::string> refusals(const Architecture& model, const ModelForm& form) const override {
    const Grid usual = form.usual_grid(model).value();
    const auto has_narrow = [](const ModelForm::LayerGrids& layer) {
      return std::ranges::any_of(layer, [](const auto& grid) { return grid && grid->bits < 4; });
    };
    std::vector<std::string> found{"GPTQModel (compressed-tensors)"};
    if (std::ranges::any_of(form.grids, has_narrow)) found.emplace_back("vLLM, SGLang and TGI (fewer than 4 bits)");
    if (model.stores_transposed) found.emplace_back("transformers, which misreads it (GPT-2 as compressed-tensors)");
    if (model.model_type == "mixtral") found.emplace_back("transformers (this architecture)");
    if (usual.asymmetric) found.emplace_back("SGLang (--asym)");
    if (usual.shuffled) found.emplace_back("recent transformers and vLLM (--act-order)");
    return found;
  }

  [[nodiscard]] std::optional<Grid> grid_of(const TensorStore& store, const PackedModule& module) const override {
    if (!store.has(module.name + ".weight_packed")) return std::nullopt;
    Grid grid = implied_grid(module, store.info(module.name + ".weight_packed").length(1),
                             store.info(module.name + ".weight_scale").length(1));
    grid.asymmetric = store.has(module.name + ".weight_zero_point");
    grid.shuffled = store.has(module.name + ".weight_g_idx");
    return grid;
  }

  void read(const TensorStore& store, const PackedModule& module, const HostPacked& target) const override {
    transpose(read_matrix(store, module.name + ".weight_packed", DType::i32), target.words);
    transpose(read_matrix(store, module.name + ".weight_scale", DType::f16), target.scales);
    if (module.grid.shuffled) store.read(module.name + ".weight_g_idx", 0, target.groups);
    if (!module.grid.asymmetric) return;
    const HostMatrix words = host_matrix(DType::i32, target.zeros.rows, module.grid.words(module.outputs));
    transpose(read_matrix(store, module.name + ".weight_zero_point", DType::i32), words);
    unpack_zero_points(module, words, 0, target.zeros);
  }
};

}  // namespace

std::unique_ptr<PackedFormat> make_compressed_tensors_format(const std::optional<Config>& settings) {
  return std::make_unique<CompressedTensorsFormat>(settings);
}

}  // namespace gptq
