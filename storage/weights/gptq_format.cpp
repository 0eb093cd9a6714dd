#include "storage/weights/gptq_format.h"

#include "kernels/error.h"

namespace gptq {
namespace {

std::vector<int> dividing_group_sizes(const Architecture& model) {
  std::vector<int> sizes;
  for (const int size : {128, 64, 32}) {
    if (std::ranges::all_of(model.stages(), [&](const Stage& stage) { return stage.inputs % size == 0; }))
      sizes.push_back(size);
  }
  sizes.push_back(kPerRow);
  return sizes;
}

}  // namespace

TensorTable packed_tensors(const std::string& module, Grid grid, Index inputs, Index outputs) {
  return {{module + ".qweight", TensorInfo::of(DType::i32, {grid.words(inputs), outputs})},
          {module + ".qzeros", TensorInfo::of(DType::i32, {grid.groups(inputs), grid.words(outputs)})},
          {module + ".scales", TensorInfo::of(DType::f16, {grid.groups(inputs), outputs})},
          {module + ".g_idx", TensorInfo::of(DType::i32, {inputs})}};
}

std::vector<std::int32_t> zero_point_words(Grid grid, Index inputs, Index outputs) {
  std::vector<std::int32_t> words(grid.groups(inputs) * grid.words(outputs));
  const auto stored = [&](Index /*output*/) { return grid.zero_point() - 1; };
  for (Index i = 0; i < std::ssize(words); ++i) {
    // The pattern repeats after 32 codes, and rows end where it does.
    words[i] = i < grid.bits ? static_cast<std::int32_t>(packed_word(i, grid.bits, stored)) : words[i - grid.bits];
  }
  return words;
}

std::vector<std::int32_t> group_indices(Grid grid, Index inputs) {
  std::vector<std::int32_t> groups(inputs);
  for (Index input = 0; input < inputs; ++input)
    groups[input] = static_cast<std::int32_t>(input / grid.group_length(inputs));
  return groups;
}

OrderedJson quantization_config(Grid grid, const Architecture& model) {
  auto modules = OrderedJson::array();
  for (const Stage& stage : model.stages()) {
    auto& names = modules.emplace_back(OrderedJson::array());
    for (const Linear& linear : stage.linears) names.push_back(linear.name);
  }
  return {{"quant_method", "gptq"},
          {"bits", grid.bits},
          {"group_size", grid.group_size},
          {"sym", true},
          {"desc_act", false},
          {"checkpoint_format", "gptq"},
          {"lm_head", false},
          {"modules_in_block_to_quantize", modules},
          {"meta", {{"quantizer", {"gptq-dist:" GPTQ_VERSION}}}}};
}

std::optional<Grid> read_grid(const Config& config) {
  if (!config.has("quantization_config")) return std::nullopt;
  const Config settings = config.object("quantization_config");
  if (settings.text("quant_method") != "gptq") settings.refuse("quant_method", "and only gptq is read");
  settings.refuse_unless("checkpoint_format", "gptq");
  settings.refuse_unless("sym", true);
  settings.refuse_unless("lm_head", false);
  const bool per_row = settings.has("group_size") && settings.values()["group_size"] == kPerRow;
  return Grid{static_cast<int>(settings.size("bits")),
              per_row ? kPerRow : static_cast<int>(settings.size("group_size", 128))};
}

int default_group_size(const Architecture& model) {
  return dividing_group_sizes(model).front();
}

void check_grid(Grid grid, const Architecture& model) {
  if (grid.bits != 2 && grid.bits != 3 && grid.bits != 4 && grid.bits != 8) {
    throw InputError("{} bits are not possible: choose 2, 3, 4 or 8", grid.bits);
  }
  for (const Stage& stage : model.stages()) {
    if (grid.group_size != kPerRow && (grid.group_size <= 0 || stage.inputs % grid.group_size != 0)) {
      throw InputError("the group size {} does not divide the {} inputs of {}. These do: {} (one group a row).",
                       grid.group_size, stage.inputs, stage.linears[0].name,
                       fmt::join(dividing_group_sizes(model), ", "));
    }
    for (const Linear& linear : stage.linears) {
      if (stage.inputs * grid.bits % 32 != 0 || linear.outputs * grid.bits % 32 != 0) {
        throw InputError("{} is {} x {}, which does not fill whole 32-bit words at {} bits", linear.name,
                         linear.outputs, stage.inputs, grid.bits);
      }
    }
  }
}

}  // namespace gptq
