#include "model/families/families.h"

namespace gptq {

Architecture describe_mistral(const Config& config) {
  config.refuse_unless("layer_types", nullptr);  // transformers passes over it, and vLLM does not
  const Config full = with_defaults(
      config, {{"max_position_embeddings", 131072}, {"num_key_value_heads", 8}, {"sliding_window", 4096}});
  Architecture model = describe_llama(full);
  add_window(model, full, every_layer);
  return model;
}

Architecture describe_mixtral(const Config& config) {
  Architecture model = describe_mistral(
      with_defaults(config, {{"rms_norm_eps", 1e-5}, {"rope_theta", 1e6}, {"sliding_window", nullptr}}));
  const Index count = config.size("num_local_experts", config.size("num_experts", 8));
  const Router router{"block_sparse_moe.gate", count, config.size("num_experts_per_tok", 2), true};
  use_experts(
      model,
      experts_like_mlp(model, router, "block_sparse_moe.experts", config.size("intermediate_size"), {"w1", "w3", "w2"}),
      every_layer);
  model.names.aliases = {{".mlp.", ".block_sparse_moe."}};
  return model;
}

Architecture describe_ministral3(const Config& config) {
  if (!config.has("rope_parameters") && !config.has("rope_scaling"))
    config.refuse("rope_parameters", "but Ministral 3 needs it");
  return describe_mistral(with_defaults(
      config,
      {{"head_dim", 128}, {"max_position_embeddings", 262144}, {"rms_norm_eps", 1e-5}, {"sliding_window", nullptr}}));
}

Architecture describe_minimax_m2(const Config& config) {
  const Index head_size = config.size("head_dim", 128);
  const double turned = static_cast<double>(config.size("rotary_dim", head_size)) / static_cast<double>(head_size);
  Architecture model = describe_mixtral(with_defaults(config, {{"head_dim", head_size},
                                                               {"max_position_embeddings", 196608},
                                                               {"rms_norm_eps", 1e-6},
                                                               {"rope_theta", 5e6},
                                                               {"partial_rotary_factor", turned},
                                                               {"num_local_experts", config.size("num_experts", 256)},
                                                               {"num_experts_per_tok", 8}}));
  for (Attention& attention : model.branches<Attention>()) {
    attention.query_norm = "self_attn.q_norm";
    attention.key_norm = "self_attn.k_norm";
    attention.norms_span_heads = true;
  }
  for (Experts& experts : model.branches<Experts>()) {
    experts.router.sigmoid = true;
    experts.router.choice_bias = "block_sparse_moe.e_score_correction_bias";
  }
  return model;
}

}  // namespace gptq
