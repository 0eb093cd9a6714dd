#include "model/families/families.h"

#include <map>

namespace gptq {

Config with_defaults(const Config& config, const OrderedJson& defaults) {
  OrderedJson values = defaults;
  values.update(config.values());
  return {values, config.source()};
}

HeadLayout even_heads(const Config& config, const std::string& key, Index hidden, bool by_group) {
  const Index heads = config.size(key);
  if (hidden % heads != 0) config.refuse(key, "which does not divide the model's width");
  return {heads, heads, hidden / heads, by_group};
}

std::vector<Index> read_numbers(const Config& config, const std::string& key) {
  if (!config.has(key)) return {};
  const OrderedJson& list = config.values()[key];
  if (!list.is_array() || !std::ranges::all_of(list, &OrderedJson::is_number_integer))
    config.refuse(key, "but must be a list of whole numbers");
  return list;
}

void add_window(Architecture& model, const Config& config, const std::function<bool(Index)>& usually) {
  if (!config.has("sliding_window")) return;
  const Index keys = config.size("sliding_window");
  const OrderedJson types = config.values().value("layer_types", OrderedJson());
  if (!types.is_null() && (!types.is_array() || std::ssize(types) != model.layers))
    config.refuse("layer_types", "but must have one entry for each layer");
  for (const OrderedJson& type : types) {
    if (type != "sliding_attention" && type != "full_attention")
      config.refuse("layer_types", "which has a kind that is not implemented");
  }
  model.change_layers(
      [&](Index layer) { return types.is_null() ? usually(layer) : types[layer] == "sliding_attention"; },
      [&](LayerKind& kind) { std::get<Attention>(kind.branches.front()).window = keys; });
}

void use_experts(Architecture& model, const Router& router, Index inner, const std::array<std::string, 3>& names,
                 const std::function<bool(Index)>& in_layer) {
  model.change_layers(in_layer, [&](LayerKind& kind) {
    Mlp each = std::get<Mlp>(kind.branches.back());
    each.modules.in = {{names[0], inner}, {names[1], inner}};
    each.modules.out.name = names[2];
    kind.branches.back() = Experts{router, each};
  });
}

Activation read_activation(const Config& config, const std::string& key, const std::string& otherwise) {
  static const std::map<std::string, Activation> known{{"gelu", Activation::gelu},
                                                       {"gelu_new", Activation::gelu_tanh},
                                                       {"gelu_pytorch_tanh", Activation::gelu_tanh},
                                                       {"gelu_fast", Activation::gelu_tanh},
                                                       {"relu", Activation::relu},
                                                       {"silu", Activation::silu},
                                                       {"swish", Activation::silu}};
  const auto found = known.find(config.text(key, otherwise));
  if (found == known.end()) config.refuse(key, "which is not an implemented activation function");
  return found->second;
}

}  // namespace gptq
