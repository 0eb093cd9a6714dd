#include <ranges>

#include "model/families/families.h"

namespace gptq {
namespace {

Attention& attention_in(LayerKind& kind) {
  return std::get<Attention>(kind.branches.front());
}

bool slides(const Architecture& model, Index layer) {
  return std::get<Attention>(model.kind_of(layer).branches.front()).window > 0;
}

/// The sizes in which Gemma 4's layers with no window differ from the others.
Config read_full_layers(const Config& config, const Architecture& model) {
  if (!config.has("per_layer_config")) {
    OrderedJson sizes{{"head_dim", config.size("global_head_dim", 512)}};
    if (config.flag("attention_k_eq_v", false) && config.has("num_global_key_value_heads"))
      sizes["num_key_value_heads"] = config.size("num_global_key_value_heads");
    return {sizes, config.source()};
  }
  Config layers = config.object("per_layer_config");
  if (layers.values().empty()) return layers;
  Config first = layers.object(layers.values().begin().key());
  const auto full = std::ranges::count_if(std::views::iota(Index{0}, std::min(model.layers, kMostLayers)),
                                          [&](Index layer) { return !slides(model, layer); });
  const auto known = first.values().count("head_dim") + first.values().count("num_key_value_heads");
  if (std::count(layers.values().begin(), layers.values().end(), first.values()) != full ||
      std::ssize(layers.values()) != full || known != first.values().size())
    config.refuse("per_layer_config", "but may only give all the layers of full attention other heads");
  return first;
}

void shape_gemma4_attention(Attention& attention, const Config& config, const Config& of_full_layers, Index context) {
  HeadLayout& heads = attention.heads;
  OrderedJson rope{{"rope_theta", 1e4}};
  if (attention.window == 0) {
    heads.head_size = of_full_layers.size("head_dim", heads.head_size);
    heads.kv_heads = of_full_layers.size("num_key_value_heads", heads.kv_heads);
    attention.keys_are_values = config.flag("attention_k_eq_v", false);
    rope["rope_parameters"] = {{"rope_type", "proportional"}, {"partial_rotary_factor", 0.25}, {"rope_theta", 1e6}};
  }
  attention.rotary = read_rotary_of_kind(config, attention.window > 0 ? "sliding_attention" : "full_attention", rope,
                                         heads.head_size, context);
  for (Linear& linear : attention.modules.in) linear.outputs = heads.kv_heads * heads.head_size;
  attention.modules.in.front().outputs = heads.heads * heads.head_size;
  if (attention.keys_are_values) attention.modules.in.pop_back();
  attention.query_norm = "self_attn.q_norm";
  attention.key_norm = "self_attn.k_norm";
  attention.normalizes_values = true;
}

/// The last layers reuse the keys and values of the last other layer that has the same window.
void share_keys(Architecture& model, const Config& config) {
  const Index first_reusing = model.layers - config.count("num_kv_shared_layers", 0);
  if (first_reusing == model.layers || model.layers > kMostLayers) return;
  const bool widens = config.flag("use_double_wide_mlp", false);
  for (const bool with_window : {false, true}) {
    const auto reuses = [&](Index layer) { return layer >= first_reusing && slides(model, layer) == with_window; };
    if (std::ranges::none_of(std::views::iota(Index{0}, model.layers), reuses)) continue;
    Index keeper = first_reusing - 1;
    while (keeper >= 0 && slides(model, keeper) != with_window) --keeper;
    if (keeper < 0) config.refuse("num_kv_shared_layers", "which leaves no layer to take the keys from");
    const HeadLayout heads = std::get<Attention>(model.kind_of(keeper).branches.front()).heads;
    const Range columns = model.carry(2 * heads.kv_heads * heads.head_size);
    model.change_layers([&](Index layer) { return layer == keeper; },
                        [&](LayerKind& kind) {
                          attention_in(kind).keys = Keys::kept;
                          attention_in(kind).kept_columns = columns;
                        });
    model.change_layers(reuses, [&](LayerKind& kind) {
      Attention& attention = attention_in(kind);
      attention.keys = Keys::reused;
      attention.kept_columns = columns;
      attention.modules.in.resize(1);
      attention.key_norm.clear();
      attention.normalizes_values = false;
      kind.idle_modules = {"self_attn.k_proj", "self_attn.v_proj", "self_attn.k_norm"};
      for (Linear& linear : std::get<Mlp>(kind.branches.back()).modules.in) linear.outputs *= widens ? 2 : 1;
    });
  }
}

void add_experts_beside_mlp(Architecture& model, const Config& config) {
  Router router;
  router.name = "router.proj";
  router.experts = config.size("num_experts");
  router.chosen = config.size("top_k_experts");
  router.renormalizes = true;
  router.expert_scales = "router.per_expert_scale";
  router.own_norm = "router.scale";
  Experts experts = experts_like_mlp(model, router, "experts", config.size("moe_intermediate_size"));
  experts.each.modules.norm = "pre_feedforward_layernorm_2";
  experts.each.modules.closing_norm.clear();
  experts.stacks.are_required = true;
  experts.sum_columns = model.carry(model.hidden);
  for (LayerKind& kind : model.kinds) {
    std::get<Mlp>(kind.branches.back()).joining = {experts.sum_columns, "post_feedforward_layernorm_1",
                                                   "post_feedforward_layernorm_2"};
    kind.branches.insert(kind.branches.end() - 1, experts);
  }
}

void add_layer_inputs(Architecture& model, const Config& config) {
  const Index width = config.count("hidden_size_per_layer_input", 256);
  if (width == 0) return;
  config.refuse_unless("vocab_size_per_layer_input", model.vocabulary);
  model.layer_inputs = {width, model.carry(model.layers * width), "model.embed_tokens_per_layer",
                        "model.per_layer_model_projection", "model.per_layer_projection_norm"};
  Mlp gate{.activation = only<Mlp>(model).activation, .gates_layer_input = true};
  gate.modules.in = {{"per_layer_input_gate", width}};
  gate.modules.out = {"per_layer_projection", model.hidden};
  gate.modules.closing_norm = "post_per_layer_input_norm";
  for (LayerKind& kind : model.kinds) kind.branches.emplace_back(gate);
}

}  // namespace

Architecture describe_gemma4_text(const Config& config) {
  OrderedJson values =
      with_defaults(without_rope(config), {{"max_position_embeddings", 131072}, {"sliding_window", 512}}).values();
  values["query_pre_attn_scalar"] = 1;
  Architecture model = describe_gemma({values, config.source()}, 6);
  model.norm.weight_offset = 0;
  model.change_layers([&](Index layer) { return layer + 1 == model.layers; },
                      [](LayerKind& kind) { attention_in(kind).window = 0; });
  const Config of_full_layers = read_full_layers(config, model);
  for (LayerKind& kind : model.kinds) {
    shape_gemma4_attention(attention_in(kind), config, of_full_layers, model.context);
    kind.scale = "layer_scalar";
  }
  share_keys(model, config);
  if (config.flag("enable_moe_block", false)) add_experts_beside_mlp(model, config);
  add_layer_inputs(model, config);
  if (config.text("use_bidirectional_attention", "") == "all") make_bidirectional(model);
  return model;
}

}  // namespace gptq
