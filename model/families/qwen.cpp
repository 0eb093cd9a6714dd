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

Architecture describe_qwen3_moe(const Config& config) {
  config.refuse_unless("use_sliding_window", false);
  Architecture model = describe_qwen3(
      with_defaults(config, {{"head_dim", config.size("hidden_size") / config.size("num_attention_heads")}}));
  const Index count = config.size("num_experts", config.size("num_local_experts", 128));
  const Index chosen = config.size("num_experts_per_tok", 8);
  const bool renormalizes = config.flag("norm_topk_prob", false);
  const std::vector<Index> dense = read_numbers(config, "mlp_only_layers");
  const Index step = config.size("decoder_sparse_step", 1);
  const Index inner = config.size("moe_intermediate_size");
  use_experts(model, {"mlp.gate", count, chosen, renormalizes}, inner,
              {"mlp.experts.{}.gate_proj", "mlp.experts.{}.up_proj", "mlp.experts.{}.down_proj"},
              [&](Index layer) { return (layer + 1) % step == 0 && !std::ranges::contains(dense, layer); });
  return model;
}

}  // namespace gptq
