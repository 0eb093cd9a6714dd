#include "model/families/families.h"

namespace gptq {

Architecture describe_qwen2(const Config& config) {
  const Config full = with_defaults(config, {{"max_position_embeddings", 32768}, {"sliding_window", 4096}});
  Architecture model = describe_llama(full);
  for (Linear& linear : only<Attention>(model).modules.in) linear.bias = true;
  const bool in_all_layers = full.values().value("max_window_layers", OrderedJson()) == 0;
  const Index first_with_window = in_all_layers ? 0 : full.size("max_window_layers", 28);
  if (full.flag("use_sliding_window", false))
    add_window(model, full, [&](Index layer) { return layer >= first_with_window; });
  return model;
}

Architecture describe_qwen3(const Config& config) {
  Architecture model = describe_qwen2(with_defaults(config, {{"head_dim", 128}}));
  for (Attention& attention : model.branches<Attention>()) {
    for (Linear& linear : attention.modules.in) linear.bias = config.flag("attention_bias", false);
    attention.query_norm = "self_attn.q_norm";
    attention.key_norm = "self_attn.k_norm";
  }
  return model;
}

Experts read_qwen_experts(const Config& config, Architecture& model) {
  const Index count = config.size("num_experts", config.size("num_local_experts", 128));
  const Index chosen = config.size("num_experts_per_tok", 8);
  const bool renormalizes = config.flag("norm_topk_prob", false);
  const Index inner = config.size("moe_intermediate_size");
  return experts_like_mlp(model, {"mlp.gate", count, chosen, renormalizes}, "mlp.experts", inner);
}

std::function<bool(Index)> read_qwen_sparse_layers(const Config& config) {
  return [dense = read_numbers(config, "mlp_only_layers"), step = config.size("decoder_sparse_step", 1)](Index layer) {
    return (layer + 1) % step == 0 && !std::ranges::contains(dense, layer);
  };
}

Architecture describe_qwen3_moe(const Config& config) {
  config.refuse_unless("use_sliding_window", false);
  Architecture model = describe_qwen3(
      with_defaults(config, {{"head_dim", config.size("hidden_size") / config.size("num_attention_heads")}}));
  use_experts(model, read_qwen_experts(config, model), read_qwen_sparse_layers(config));
  return model;
}

Architecture describe_qwen2_vl_text(const Config& config) {
  return describe_qwen2(
      with_defaults(config, {{"rms_norm_eps", 1e-5}, {"rope_theta", 1e6}, {"max_window_layers", 80}}));
}

Architecture describe_qwen3_vl_text(const Config& config) {
  return describe_qwen3(with_defaults(config, {{"rope_theta", 5e5}, {"max_position_embeddings", 128000}}));
}

Architecture describe_qwen3_vl_moe_text(const Config& config) {
  OrderedJson values = with_defaults(config, {{"rope_theta", 5e5}, {"max_position_embeddings", 128000}}).values();
  values["norm_topk_prob"] = true;  // whatever the config says
  Architecture model = describe_qwen3_moe({values, config.source()});
  for (Experts& experts : model.branches<Experts>()) experts.stacks.are_required = true;
  return model;
}

}  // namespace gptq
