// The formats of compressed-tensors, whose matrices are the transposes of GPTQ's.

#include <ranges>
#include <set>

#include "kernels/core/error.h"
#include "kernels/core/host_math.h"
#include "storage/formats/compressed_tensors_groups.h"
#include "storage/formats/packed_format.h"

namespace gptq {
namespace {

/// Calls `take(rows, the first's number)` for the transpose, a piece at a time.
template <class Take>
void transpose_in_pieces(HostView matrix, Take take) {
  for (const Range cols : pieces_of({0, matrix.cols}, 256)) {
    const HostMatrix rows = host_matrix(matrix.type, cols.size(), matrix.rows);
    transpose(matrix.col_block(cols), rows);
    take(rows, cols.begin);
  }
}

void write_transposed(TensorSink& sink, const std::string& name, HostView matrix) {
  transpose_in_pieces(matrix, [&](HostView rows, Index first) { sink.write(name, rows, first * rows.row_bytes()); });
}

TensorInfo byte_tensor(bool floating, const Shape& shape) {
  const std::string type = floating ? "F8_E4M3" : "I8";
  return {type, shape, tensor_bytes(type, shape).value()};
}

/// In a byte, an integer code is signed.
int byte_offset(Grid grid) {
  return grid.is_float() ? 0 : grid.middle();
}

void write_codes_as_bytes(TensorSink& sink, const PackedModule& module, HostView words) {
  const int bits = module.grid.bits;
  const int offset = byte_offset(module.grid);
  transpose_in_pieces(words, [&](HostView rows, Index first) {
    const HostMatrix bytes = host_matrix(DType::u8, rows.rows, module.inputs);
    const auto* stream = rows.at<const std::uint32_t>(0);
    const std::span<std::uint8_t> codes = bytes.span<std::uint8_t>();
    for (Index i = 0; i < std::ssize(codes); ++i)
      codes[i] = static_cast<std::uint8_t>(unpacked_code(i, bits, [&](Index word) { return stream[word]; }) - offset);
    sink.write(module.name + ".weight", bytes, first * module.inputs);
  });
}

/// f16 [rows, cols] as signed bytes [cols, rows], and back.
void write_zero_points(TensorSink& sink, const std::string& name, HostView zeros, Grid grid) {
  std::vector<float> row(zeros.cols);
  const HostMatrix bytes = host_matrix(DType::u8, zeros.cols, zeros.rows);
  for (Index group = 0; group < zeros.rows; ++group) {
    convert(zeros.row_block({group, group + 1}), view_of(row));
    for (Index n = 0; n < zeros.cols; ++n)
      *bytes.at<std::int8_t>(n, group) = static_cast<std::int8_t>(static_cast<int>(row[n]) - grid.middle());
  }
  sink.write(name, bytes, 0);
}

std::vector<std::uint8_t> read_codes(const TensorStore& store, const std::string& name, Grid grid) {
  std::vector<std::uint8_t> codes(store.info(name).bytes);
  const int offset = byte_offset(grid);
  store.stream(name, [&](Index first, std::span<const std::byte> bytes) {
    std::ranges::transform(bytes, codes.begin() + first,
                           [&](std::byte byte) { return static_cast<std::uint8_t>(static_cast<int>(byte) + offset); });
  });
  if (std::ranges::any_of(codes, [&](int code) { return grid.is_float() ? (code & 0x7F) == 0x7F : code > grid.top(); }))
    throw InputError("'{}' holds a value that is not one of its {}-bit grid", name, grid.bits);
  return codes;
}

void read_zero_points(const TensorStore& store, const std::string& name, Grid grid, HostView zeros) {
  const std::vector<std::uint8_t> codes = read_codes(store, name, grid);
  std::vector<float> row(zeros.cols);
  for (Index group = 0; group < zeros.rows; ++group) {
    for (Index n = 0; n < zeros.cols; ++n) row[n] = codes[codes.size() == 1 ? 0 : n * zeros.rows + group];
    convert(view_of(row), zeros.row_block({group, group + 1}));
  }
}

/// Regular expressions, since loaders give the layers other prefixes than the files do.
std::map<std::optional<Grid>, std::vector<std::string>> targets_by_grid(const Architecture& model,
                                                                        const QuantizationLayout& layout) {
  const std::string layers = escape_dots(
      model.is_encoder() ? model.names.layers : model.names.layers.substr(model.names.layers.rfind('.') + 1));
  std::map<std::pair<std::optional<Grid>, std::string>, std::set<Index>> layers_of_module;
  for (const Stage& stage : model.all_stages()) {
    for (const Linear& linear : stage.linears) {
      const std::string module = stage.is_routed() ? kExpertsPattern : escape_dots(linear.name) + '$';
      layers_of_module[{layout.of(stage).grid, module}].insert(stage.layer);
    }
  }
  std::map<std::optional<Grid>, std::vector<std::string>> targets;
  for (const auto& [key, numbers] : layers_of_module)
    targets[key.first].push_back(fmt::format(R"(re:(.*\.)?{}\.({})\.{})", layers, fmt::join(numbers, "|"), key.second));
  return targets;
}

class CompressedTensorsFormat final : public PackedFormat {
 public:
  explicit CompressedTensorsFormat(const std::optional<Config>& settings) : groups_(settings) {}

  [[nodiscard]] std::string name() const override { return "compressed-tensors"; }

  [[nodiscard]] TensorTable tensors(const PackedModule& module) const override {
    const Grid grid = module.grid;
    const Index groups = grid.groups(module.inputs);
    const Shape scales = has_one_scale(module) ? Shape{1} : Shape{module.outputs, groups};
    TensorTable table;
    const auto add = [&](const char* part, const TensorInfo& tensor) { table[module.name + part] = tensor; };
    add(".weight_scale", TensorInfo::of(DType::f16, scales));
    if (is_packed(module)) {
      add(".weight_packed", TensorInfo::of(DType::i32, {module.outputs, grid.words(module.inputs)}));
      add(".weight_shape", {.dtype = "I64", .shape = {2}, .bytes = sizeof(std::array<Index, 2>)});
    } else {
      add(".weight", byte_tensor(grid.is_float(), {module.outputs, module.inputs}));
    }
    if (grid.has_zero_points())
      add(".weight_zero_point", is_packed(module) ? TensorInfo::of(DType::i32, {grid.words(module.outputs), groups})
                                                  : byte_tensor(false, scales));
    if (grid.is_desc_act()) add(".weight_g_idx", TensorInfo::of(DType::i32, {module.inputs}));
    if (grid.inputs.is_stored()) add(".input_scale", TensorInfo::of(DType::f16, {1}));
    if (grid.inputs.is_stored() && grid.inputs.has_zero_points()) add(".input_zero_point", byte_tensor(false, {1}));
    return table;
  }

  void write(const PackedModule& module, const HostPacked& packed, TensorSink& sink) const override {
    const Grid grid = module.grid;
    write_transposed(sink, module.name + ".weight_scale", packed.scales);
    if (grid.is_desc_act()) sink.write(module.name + ".weight_g_idx", packed.groups, 0);
    if (is_packed(module)) {
      const std::vector<std::int32_t> shape{static_cast<std::int32_t>(module.outputs), 0,
                                            static_cast<std::int32_t>(module.inputs), 0};
      sink.write(module.name + ".weight_shape", view_of(shape), 0);  // as two little-endian int64
      write_transposed(sink, module.name + ".weight_packed", packed.words);
      if (grid.has_zero_points())
        write_transposed(sink, module.name + ".weight_zero_point", pack_zero_points(module, packed.zeros, 0));
      return;
    }
    write_codes_as_bytes(sink, module, packed.words);
    if (grid.has_zero_points()) write_zero_points(sink, module.name + ".weight_zero_point", packed.zeros, grid);
    if (!grid.inputs.is_stored()) return;
    sink.write(module.name + ".input_scale", level(packed, kInputScale), 0);
    if (grid.inputs.has_zero_points())
      write_zero_points(sink, module.name + ".input_zero_point", level(packed, kInputZero), Grid::of(grid.inputs));
  }

  [[nodiscard]] OrderedJson config(const Architecture& model, const QuantizationLayout& layout) const override {
    auto targets = targets_by_grid(model, layout);
    std::vector<std::string> ignored = std::move(targets[std::nullopt]);
    targets.erase(std::nullopt);
    // transformers renames some heads and routers as it loads them.
    std::set<std::string> in_floats{model.names.head, "lm_head", model.score_head.name};
    if (model.largest_router().experts > 0) in_floats.insert(R"(re:.*\.gate$)");
    if (model.largest_router().name.contains("router")) in_floats.insert(R"(re:.*\.router(\..*)?$)");
    for (const std::string& module : model.float_modules())
      in_floats.insert(fmt::format("re:.*{}.*", escape_dots(module)));
    in_floats.erase("");
    ignored.insert_range(ignored.begin(), in_floats);
    // The class would name an encoder's decoder, or the projections around the layers, too.
    const bool by_class = targets.size() == 1 && !model.is_encoder() && model.input.width == 0;
    OrderedJson groups;
    for (const auto& [grid, patterns] : targets) {
      const std::string key = fmt::format("group_{}", groups.size());
      groups[key] = describe_group(grid.value(), by_class ? OrderedJson::array({"Linear"}) : OrderedJson(patterns));
    }
    return {{"quant_method", "compressed-tensors"},
            {"format", layout_name(layout.usual_grid(model).value())},
            {"quantization_status", "compressed"},
            {"ignore", ignored},
            {"config_groups", groups}};
  }

  [[nodiscard]] std::optional<Grid> grid_of(const TensorStore& store, const PackedModule& module) const override {
    if (!store.has(module.name + ".weight_scale")) return std::nullopt;
    const ConfigGroups::Group& group = groups_.value().of(module.name);
    Grid grid = implied_grid(
        module, group.packed ? store.info(module.name + ".weight_packed").length(1) : group.grid.words(module.inputs),
        group.one_scale ? 1 : store.info(module.name + ".weight_scale").length(1));
    grid.element = group.grid.element;
    grid.inputs = group.grid.inputs;
    grid.offset = offset_for(!grid.is_float() && store.has(module.name + ".weight_zero_point"));
    grid.grouping = grouping_for(store.has(module.name + ".weight_g_idx"));
    return grid;
  }

  void read(const TensorStore& store, const PackedModule& module, const HostPacked& target) const override {
    const Grid grid = module.grid;
    const HostMatrix scales = read_matrix(store, module.name + ".weight_scale", DType::f16);
    transpose(has_one_scale(module) ? HostView{scales.data, scales.type, module.outputs, 1, 0} : HostView(scales),
              target.scales);
    if (grid.is_desc_act()) store.read(module.name + ".weight_g_idx", 0, target.groups);
    if (grid.inputs.is_stored()) read_input_levels(store, module, target);
    if (!is_packed(module)) return read_bytes(store, module, target);
    transpose(read_matrix(store, module.name + ".weight_packed", DType::i32), target.words);
    if (!grid.has_zero_points()) return;
    const HostMatrix words = host_matrix(DType::i32, target.zeros.rows, grid.words(module.outputs));
    transpose(read_matrix(store, module.name + ".weight_zero_point", DType::i32), words);
    unpack_zero_points(module, words, 0, target.zeros);
  }

 private:
  [[nodiscard]] bool is_packed(const PackedModule& module) const {
    return groups_ ? groups_->of(module.name).packed : layout_name(module.grid) == "pack-quantized";
  }
  [[nodiscard]] bool has_one_scale(const PackedModule& module) const {
    return groups_ && groups_->of(module.name).one_scale;
  }

  static HostView level(const HostPacked& packed, InputLevel which) {
    return packed.input_levels.col_block({which, which + 1});
  }

  static void read_input_levels(const TensorStore& store, const PackedModule& module, const HostPacked& target) {
    const Grid grid = Grid::of(module.grid.inputs);
    store.read(module.name + ".input_scale", 0, level(target, kInputScale));
    if (*level(target, kInputScale).at<float>(0) <= 0) throw InputError("{}.input_scale is not positive", module.name);
    *level(target, kInputZero).at<float>(0) = static_cast<float>(grid.middle());
    if (grid.has_zero_points())
      read_zero_points(store, module.name + ".input_zero_point", grid, level(target, kInputZero));
  }

  static void read_bytes(const TensorStore& store, const PackedModule& module, const HostPacked& target) {
    const Grid grid = module.grid;
    const std::vector<std::uint8_t> codes = read_codes(store, module.name + ".weight", grid);
    const HostMatrix words = host_matrix(DType::i32, module.outputs, grid.words(module.inputs));
    for (Index word = 0; word < words.size(); ++word)
      *words.at<std::uint32_t>(0, word) = packed_word(word, grid.bits, [&](Index i) { return codes[i]; });
    transpose(words, target.words);
    if (grid.has_zero_points()) read_zero_points(store, module.name + ".weight_zero_point", grid, target.zeros);
  }

  std::optional<ConfigGroups> groups_;  // of a model that is read
};

}  // namespace

std::unique_ptr<PackedFormat> make_compressed_tensors_format(const std::optional<Config>& settings) {
  return std::make_unique<CompressedTensorsFormat>(settings);
}

}  // namespace gptq
