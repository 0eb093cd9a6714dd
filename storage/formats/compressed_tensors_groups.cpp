#include "storage/formats/compressed_tensors_groups.h"

#include "kernels/core/error.h"
#include "model/tokenizer/pattern.h"

namespace gptq {
namespace {

bool reads_as_floats(const Config& numbers) {
  const std::string type = numbers.text("type", "int");
  if (type != "int" && (type != "float" || numbers.size("num_bits", 8) != 8))
    numbers.refuse("type", "and only integers and 8-bit floats are read");
  return type == "float";
}

InputGrid read_inputs(const Config& inputs) {
  const std::string strategy = inputs.text("strategy", "tensor");
  if (strategy != "token" && strategy != "tensor") inputs.refuse("strategy", "and only token and tensor are read");
  if (inputs.flag("dynamic", false) != (strategy == "token"))
    inputs.refuse("strategy", "and only a dynamic scale for each token or a static one for the tensor is read");
  const Index bits = inputs.size("num_bits", 8);
  if (bits < 2 || bits > 8) inputs.refuse("num_bits", "and only 2 to 8 are read");
  const bool floating = reads_as_floats(inputs);
  return {static_cast<int>(bits), strategy == "token", offset_for(!floating && !inputs.flag("symmetric", true)),
          element_for(floating)};
}

ConfigGroups::Group read_group(const Config& group, const Config& settings) {
  group.refuse_unless("output_activations", nullptr);
  const Config weights = group.object("weights");
  const std::string strategy = weights.text("strategy", "group");
  if (strategy != "group" && strategy != "channel" && strategy != "tensor")
    weights.refuse("strategy", "and only group, channel and tensor are read");
  const Config& source = group.has("format") ? group : settings;
  const std::string layout = source.text("format", "pack-quantized");
  if (layout != "pack-quantized" && layout != "int-quantized" && layout != "float-quantized" &&
      layout != "naive-quantized")
    source.refuse("format", "which is not implemented");

  ConfigGroups::Group read{
      {.bits = static_cast<int>(weights.size("num_bits", 8)), .element = element_for(reads_as_floats(weights))},
      strategy == "tensor",
      layout == "pack-quantized"};
  if (group.has("input_activations")) read.grid.inputs = read_inputs(group.object("input_activations"));
  for (const OrderedJson& target : group.values().value("targets", OrderedJson::array())) {
    if (!target.is_string()) group.refuse("targets", "but must be a list of names");
    read.targets.push_back(target);
  }
  return read;
}

}  // namespace

std::string layout_name(Grid grid) {
  return grid.is_float() ? "float-quantized" : grid.inputs.rounds() ? "int-quantized" : "pack-quantized";
}

OrderedJson describe_group(Grid grid, const OrderedJson& targets) {
  const auto numbers = [](Grid of, const char* strategy, bool dynamic) {
    return OrderedJson{{"num_bits", of.bits},
                       {"type", of.is_float() ? "float" : "int"},
                       {"symmetric", !of.has_zero_points()},
                       {"strategy", strategy},
                       {"group_size", of.group_size == kPerRow ? OrderedJson() : OrderedJson(of.group_size)},
                       {"dynamic", dynamic}};
  };
  OrderedJson weights = numbers(grid, grid.group_size == kPerRow ? "channel" : "group", false);
  if (grid.is_desc_act()) weights["actorder"] = "group";
  const InputGrid inputs = grid.inputs;
  return {{"targets", targets},
          {"format", layout_name(grid)},
          {"weights", weights},
          {"input_activations", inputs.rounds()
                                    ? numbers(Grid::of(inputs), inputs.per_token ? "token" : "tensor", inputs.per_token)
                                    : OrderedJson()}};
}

ConfigGroups::ConfigGroups(const Config& settings) {
  settings.refuse_unless("kv_cache_scheme", nullptr);
  if (!settings.object("transform_config").values().empty())
    settings.refuse("transform_config", "which is not implemented");
  const Config groups = settings.object("config_groups");
  for (const auto& [name, value] : groups.values().items())
    groups_.push_back(read_group(groups.object(name), settings));
}

const ConfigGroups::Group& ConfigGroups::of(const std::string& module) const {
  if (groups_.size() == 1) return groups_.front();
  using Rule = std::function<bool(const std::string&)>;
  for (const Rule& matches :
       std::initializer_list<Rule>{[&](const std::string& target) { return target == module; },
                                   [&](const std::string& target) {
                                     return target.starts_with("re:") &&
                                            !Pattern(fmt::format("^(?:{})", target.substr(3))).find_all(module).empty();
                                   },
                                   [](const std::string& target) { return target == "Linear"; }}) {
    for (const Group& group : groups_) {
      if (std::ranges::any_of(group.targets, matches)) return group;
    }
  }
  throw InputError("{} is quantized, but is in none of the config_groups", module);
}

}  // namespace gptq
