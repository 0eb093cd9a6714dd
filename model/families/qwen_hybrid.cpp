// Qwen3-Next, Qwen3.5 to 3.8 and Qwen4, in which most layers have Gated DeltaNet in place of attention.

#include "model/families/families.h"

namespace gptq {
namespace {

Recurrent read_gated_delta_net(const Config& config, const Architecture& model, bool by_key_head) {
  config.refuse_unless("hidden_act", "silu");  // it follows the convolution too
  Recurrent mixer;
  mixer.name = "linear_attn";
  mixer.key_heads = config.size("linear_num_key_heads", 16);
  mixer.heads = config.size("linear_num_value_heads", 32);
  mixer.key_size = config.size("linear_key_head_dim", 128);
  mixer.value_size = config.size("linear_value_head_dim", 128);
  mixer.taps = config.size("linear_conv_kernel_dim", 4);
  mixer.by_key_head = by_key_head;
  mixer.gate = read_activation(config, "output_gate_type", "silu");
  Modules& modules = mixer.modules;
  modules.norm = "input_layernorm";
  modules.out = {"linear_attn.out_proj", model.hidden};
  if (by_key_head) {
    modules.in = {{"linear_attn.in_proj_qkvz", mixer.convolved_width() + mixer.value_width()}};
    modules.float_in = {{"linear_attn.in_proj_ba", 2 * mixer.heads}};
  } else {
    modules.in = {{"linear_attn.in_proj_qkv", mixer.convolved_width()}, {"linear_attn.in_proj_z", mixer.value_width()}};
    modules.float_in = {{"linear_attn.in_proj_b", mixer.heads}, {"linear_attn.in_proj_a", mixer.heads}};
  }
  return mixer;
}

Architecture describe_hybrid(const Config& config, bool by_key_head) {
  config.refuse_unless("attn_output_gate", true);
  config.refuse_unless("use_sliding_window", false);
  Architecture model =
      describe_qwen3(with_defaults(config, {{"head_dim", 256},
                                            {"partial_rotary_factor", 0.25},
                                            {"intermediate_size", config.size("moe_intermediate_size", 12288)}}));
  model.norm.weight_offset = 1;
  Attention& attention = only<Attention>(model);
  attention.gated = true;
  attention.modules.in.front().outputs *= 2;
  const Recurrent mixer = read_gated_delta_net(config, model, by_key_head);
  const auto types = read_layer_types(config, "layer_types", model.layers,
                                      {"linear_attention", "full_attention", "indexed_attention"});
  const Index interval = config.size("full_attention_interval", 4);
  model.change_layers(
      [&](Index layer) { return types.empty() ? (layer + 1) % interval != 0 : types[layer] == "linear_attention"; },
      [&](LayerKind& kind) { kind.branches.front() = mixer; });
  return model;
}

/// Transformers and vLLM differ on any other gate, except in Qwen4.
void require_silu_gate(const Config& config) {
  if (read_activation(config, "output_gate_type", "silu") != Activation::silu)
    config.refuse_unless("output_gate_type", "silu");
}

void use_shared_and_routed_experts(Architecture& model, const Config& config,
                                   const std::function<bool(Index)>& in_layer) {
  Experts experts = read_qwen_experts(with_defaults(config, {{"norm_topk_prob", true}}), model);
  experts.shared = resized(experts.each, "mlp.shared_expert", config.size("shared_expert_intermediate_size", 512));
  experts.router.shared_share = 1;
  experts.router.shared_gate = "mlp.shared_expert_gate";
  if (model.streams > 1) experts.sum_columns = model.carry(model.hidden);
  use_experts(model, experts, in_layer);
}

}  // namespace

Architecture describe_qwen3_5_text(const Config& config) {
  require_silu_gate(config);
  return describe_hybrid(config, false);
}

Architecture describe_qwen3_5_moe_text(const Config& config) {
  config.refuse_unless("norm_topk_prob", true);
  Architecture model = describe_qwen3_5_text(config);
  use_shared_and_routed_experts(model, with_defaults(config, {{"num_experts", 256}}), every_layer);
  return model;
}

Architecture describe_qwen3_next(const Config& config) {
  require_silu_gate(config);
  Architecture model = describe_hybrid(config, true);
  if (config.count("num_experts", 512) > 0) {
    use_shared_and_routed_experts(model, with_defaults(config, {{"num_experts", 512}, {"num_experts_per_tok", 10}}),
                                  read_qwen_sparse_layers(config));
  }
  return model;
}

Architecture describe_qwen4_text(const Config& config) {
  constexpr Index kMostStreams = 16;
  Architecture model = describe_hybrid(with_defaults(config, {{"partial_rotary_factor", 1}}), false);
  model.streams = config.size("hc_count", 4);
  if (model.streams < 2 || model.streams > kMostStreams) config.refuse("hc_count", "but must be from 2 to 16");
  model.stream_gate_rank = config.size("hc_lowrank", 320);
  model.names.final_norm.clear();
  model.names.final_hyper_connection = "model.hyper_connection_mixer";
  const auto connect = [](Modules& modules, const char* name) {
    modules.norm.clear();
    modules.hyper_connection = name;
  };
  for (Attention& attention : model.branches<Attention>()) connect(attention.modules, "attn_hyper_connection");
  for (Recurrent& mixer : model.branches<Recurrent>()) connect(mixer.modules, "attn_hyper_connection");
  for (Mlp& mlp : model.branches<Mlp>()) connect(mlp.modules, "mlp_hyper_connection");
  add_indexer(model, config.size("indexer_budget", 2048));
  return model;
}

Architecture describe_qwen4_moe_text(const Config& config) {
  config.refuse_unless("ple_layer_ids", OrderedJson::array());
  Architecture model = describe_qwen4_text(config);
  use_shared_and_routed_experts(model, with_defaults(config, {{"num_experts", 512}, {"num_experts_per_tok", 10}}),
                                every_layer);
  return model;
}

}  // namespace gptq
