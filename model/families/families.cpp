#include "model/families/families.h"

#include <fmt/format.h>

#include <map>
#include <ranges>

namespace gptq {

Config with_defaults(const Config& config, const OrderedJson& defaults) {
  OrderedJson values = defaults;
  values.update(config.values());
  return {values, config.source()};
}

Config without_rope(const Config& config) {
  OrderedJson values = config.values();
  for (const char* key : {"rope_parameters", "rope_scaling", "partial_rotary_factor"}) values.erase(key);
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

std::vector<std::string> read_layer_types(const Config& config, const std::string& key, Index layers,
                                          std::initializer_list<std::string_view> known) {
  if (!config.has(key)) return {};
  const OrderedJson& types = config.values()[key];
  if (!types.is_array() || std::ssize(types) != layers) config.refuse(key, "but must have one entry for each layer");
  for (const OrderedJson& type : types) {
    if (!type.is_string() || !std::ranges::contains(known, type.get<std::string>()))
      config.refuse(key, "which has a kind that is not implemented");
  }
  return types;
}

void add_window(Architecture& model, const Config& config, const std::function<bool(Index)>& usually) {
  if (!config.has("sliding_window")) return;
  const Index keys = config.size("sliding_window");
  const auto types = read_layer_types(config, "layer_types", model.layers, {"sliding_attention", "full_attention"});
  model.change_layers([&](Index layer) { return types.empty() ? usually(layer) : types[layer] == "sliding_attention"; },
                      [&](LayerKind& kind) { std::get<Attention>(kind.branches.front()).window = keys; });
}

Rotary read_rotary_of_kind(const Config& config, const std::string& kind, OrderedJson otherwise, Index head_size,
                           Index context) {
  const Config kinds = config.object("rope_parameters");
  if (kinds.has("rope_type")) config.refuse("rope_parameters", "but must be given for each kind of layer");
  if (!kinds.values().empty()) otherwise["rope_parameters"] = kinds.object(kind).values();
  return read_rotary({otherwise, config.source()}, head_size, context);
}

void add_indexer(Architecture& model, Index budget) {
  model.context = std::min(model.context, budget);
  for (Attention& attention : model.branches<Attention>()) attention.has_indexer = true;
  for (LayerKind& kind : model.kinds) kind.idle_modules.emplace_back("self_attn.indexer");
}

Mlp resized(Mlp like, const std::string& module, Index inner, const MlpNames& names) {
  like.modules.in.clear();
  for (const std::string_view name : names | std::views::take(names.size() - 1))
    like.modules.in.push_back({fmt::format("{}.{}", module, name), inner});
  like.modules.out = {fmt::format("{}.{}", module, *std::rbegin(names)), like.modules.out.outputs};
  return like;
}

Experts experts_like_mlp(Architecture& model, const Router& router, const std::string& module, Index inner,
                         const MlpNames& names) {
  Experts experts;
  experts.router = router;
  experts.each = resized(only<Mlp>(model), module + ".{}", inner, names);
  experts.stacks = {module + (experts.each.gated ? ".gate_up_proj" : ".up_proj"), module + ".down_proj"};
  experts.sum_columns = {0, model.hidden};
  return experts;
}

void use_experts(Architecture& model, const Experts& experts, const std::function<bool(Index)>& in_layer) {
  model.change_layers(in_layer, [&](LayerKind& kind) { kind.branches.back() = experts; });
}

Activation read_activation(const Config& config, const std::string& key, const std::string& otherwise) {
  static const std::map<std::string, Activation> known{{"gelu", Activation::gelu},
                                                       {"gelu_new", Activation::gelu_tanh},
                                                       {"gelu_pytorch_tanh", Activation::gelu_tanh},
                                                       {"gelu_fast", Activation::gelu_tanh},
                                                       {"relu", Activation::relu},
                                                       {"relu2", Activation::squared_relu},
                                                       {"sigmoid", Activation::sigmoid},
                                                       {"silu", Activation::silu},
                                                       {"swish", Activation::silu}};
  const auto found = known.find(config.text(key, otherwise));
  if (found == known.end()) config.refuse(key, "which is not an implemented activation function");
  return found->second;
}

}  // namespace gptq
