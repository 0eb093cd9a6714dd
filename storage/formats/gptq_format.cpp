// The format of AutoGPTQ and GPTQModel. What is written is version 1, which stores each zero point less one.

#include <ranges>
#include <set>

#include "kernels/core/error.h"
#include "kernels/core/host_math.h"
#include "storage/formats/packed_format.h"

namespace gptq {
namespace {

constexpr int kVersionOneShift = -1;

std::vector<std::int32_t> plain_groups(const PackedModule& module) {
  std::vector<std::int32_t> groups(module.inputs);
  for (Index input = 0; input < module.inputs; ++input)
    groups[input] = static_cast<std::int32_t>(input / module.grid.group_length(module.inputs));
  return groups;
}

std::string fused_name(const Stage& stage) {
  switch (stage.then) {
    case Then::attend: return "qkv_proj";
    case Then::recur: return "in_proj_qkvz";
    case Then::pass_on: return "fused_qkv_a_proj";
    default: return "gate_up_proj";
  }
}

/// Matches a stage's modules, and also the one that vLLM fuses them into.
std::string pattern_of(const Architecture& model, const Stage& stage) {
  // Loaders give the layers of a multimodal model prefixes of their own.
  const std::string prefix = model.names.towers.empty() ? escape_dots(model.prefix(stage.layer))
                                                        : fmt::format(R"(.*\.layers\.{}\.)", stage.layer);
  if (stage.is_routed()) return prefix + kExpertsPattern;
  auto names = std::ranges::to<std::vector>(stage.linears | std::views::transform(&Linear::name));
  if (names.size() > 1) names.push_back(names[0].substr(0, names[0].rfind('.') + 1) + fused_name(stage));
  return prefix + escape_dots(fmt::format("({})$", fmt::join(names, "|")));
}

class GptqFormat final : public PackedFormat {
 public:
  explicit GptqFormat(const std::optional<Config>& settings) {
    if (!settings) return;
    const char* key = settings->has("checkpoint_format") ? "checkpoint_format" : "format";
    const std::string version = settings->text(key, "gptq");
    if (version != "gptq" && version != "gptq_v2") settings->refuse(key, "and only gptq and gptq_v2 are read");
    settings->refuse_unless("lm_head", false);
    settings->refuse_unless("is_marlin_format", false);
    shift_ = version == "gptq" ? kVersionOneShift : 0;
    // A rule for single modules may change either, so with rules both are read in full.
    asymmetric_ = !settings->flag("sym", true) || settings->has("dynamic");
    desc_act_ = settings->flag("desc_act", false) || settings->has("dynamic");
  }

  [[nodiscard]] std::string name() const override { return "gptq"; }
  [[nodiscard]] std::optional<DType> bias_type() const override { return DType::f16; }
  [[nodiscard]] std::string config_file() const override { return "quantize_config.json"; }
  [[nodiscard]] bool can_hold(const Grid& grid) const override { return !grid.inputs.rounds(); }

  [[nodiscard]] TensorTable tensors(const PackedModule& module) const override {
    const Grid grid = module.grid;
    return {
        {module.name + ".qweight", TensorInfo::of(DType::i32, {grid.words(module.inputs), module.outputs})},
        {module.name + ".qzeros", TensorInfo::of(DType::i32, {grid.groups(module.inputs), grid.words(module.outputs)})},
        {module.name + ".scales", TensorInfo::of(DType::f16, {grid.groups(module.inputs), module.outputs})},
        {module.name + ".g_idx", TensorInfo::of(DType::i32, {module.inputs})}};
  }

  void write(const PackedModule& module, const HostPacked& packed, TensorSink& sink) const override {
    const std::vector<std::int32_t> plain = plain_groups(module);
    sink.write(module.name + ".qweight", packed.words, 0);
    sink.write(module.name + ".scales", packed.scales, 0);
    sink.write(module.name + ".qzeros", pack_zero_points(module, packed.zeros, kVersionOneShift), 0);
    sink.write(module.name + ".g_idx", module.grid.is_desc_act() ? packed.groups : view_of(plain), 0);
  }

  [[nodiscard]] OrderedJson config(const Architecture& model, const QuantizationLayout& layout) const override {
    const Grid usual = layout.usual_grid(model).value();
    auto modules = OrderedJson::array();
    OrderedJson rules;
    // vLLM finds the modules of the list below in a tower or a prediction layer too.
    for (const std::string& module : model.float_modules())
      rules[fmt::format("-:.*{}.*", escape_dots(module))] = OrderedJson::object();
    std::set<std::string> listed;
    for (const Stage& stage : model.all_stages()) {
      const auto grid = layout.of(stage).grid;
      if (grid && listed.insert(stage.linears.front().name).second)
        modules.push_back(std::ranges::to<std::vector>(stage.linears | std::views::transform(&Linear::name)));
      if (grid == usual || stage.is_router()) continue;
      rules[(grid ? "+:" : "-:") + pattern_of(model, stage)] =
          grid ? OrderedJson{{"bits", grid->bits}} : OrderedJson::object();
    }
    OrderedJson settings{{"quant_method", "gptq"},
                         {"bits", usual.bits},
                         {"group_size", usual.group_size},
                         {"sym", !usual.has_zero_points()},
                         {"desc_act", usual.is_desc_act()},
                         {"checkpoint_format", "gptq"},
                         {"lm_head", false},
                         {"modules_in_block_to_quantize", modules},
                         {"meta", {{"quantizer", {"gptq-dist:" GPTQ_VERSION}}}}};
    if (model.is_encoder()) settings["block_name_to_quantize"] = model.names.layers;
    if (!rules.is_null()) settings["dynamic"] = rules;
    return settings;
  }

  [[nodiscard]] std::optional<Grid> grid_of(const TensorStore& store, const PackedModule& module) const override {
    if (!store.has(module.name + ".qweight")) return std::nullopt;
    Grid grid = implied_grid(module, store.info(module.name + ".qweight").length(0),
                             store.info(module.name + ".scales").length(0));
    grid.offset = offset_for(asymmetric_);
    grid.grouping = grouping_for(desc_act_);
    return grid;
  }

  void read(const TensorStore& store, const PackedModule& module, const HostPacked& target) const override {
    convert(read_matrix(store, module.name + ".qweight", DType::i32), target.words);
    convert(read_matrix(store, module.name + ".scales", DType::f16), target.scales);
    unpack_zero_points(module, read_matrix(store, module.name + ".qzeros", DType::i32), shift_, target.zeros);
    const HostMatrix groups = read_matrix(store, module.name + ".g_idx", DType::i32);
    if (module.grid.is_desc_act()) return convert(groups, target.groups);
    if (!std::ranges::equal(groups.span<std::int32_t>(), plain_groups(module)))
      throw InputError("{} has reordered groups, but the config's desc_act is false", module.name);
  }

 private:
  int shift_ = kVersionOneShift;
  bool asymmetric_ = false;
  bool desc_act_ = false;
};

}  // namespace

std::unique_ptr<PackedFormat> make_gptq_format(const std::optional<Config>& settings) {
  return std::make_unique<GptqFormat>(settings);
}

}  // namespace gptq
