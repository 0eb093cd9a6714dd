// DeepSeek V3, and the families that took over its routing: Kimi K2 and GLM.

#include <cmath>

#include "model/families/families.h"

namespace gptq {
namespace {

void use_deepseek_experts(Architecture& model, const Config& config) {
  config.refuse_unless("moe_layer_freq", 1);
  const Index inner = config.size("moe_intermediate_size");
  Experts experts = experts_like_mlp(model, read_sigmoid_router(config, "mlp.gate"), "mlp.experts", inner);
  if (const Index shared = config.count("n_shared_experts", 1); shared > 0) {
    experts.shared = resized(experts.each, "mlp.shared_experts", shared * inner);
    experts.router.shared_share = 1;
  }
  const auto types = read_layer_types(config, "mlp_layer_types", model.layers, {"dense", "sparse"});
  const Index dense = config.count("first_k_dense_replace", 1);
  use_experts(model, experts, [&](Index layer) { return types.empty() ? layer >= dense : types[layer] == "sparse"; });
  constexpr Index kMostPredictionLayers = 16;
  model.prediction_layers =
      std::min(config.count("num_nextn_predict_layers", config.count("num_mtp_layers", 1)), kMostPredictionLayers);
}

void use_latent_attention(Attention& attention, const Config& config) {
  Latent latent{config.count("q_lora_rank", 0), config.size("kv_lora_rank", 512), attention.heads.head_size,
                config.size("v_head_dim", 128), config.flag("rope_interleave", true)};
  latent.query_norm = "self_attn.q_a_layernorm";
  latent.query_linear = "self_attn.q_b_proj";
  latent.kv_norm = "self_attn.kv_a_layernorm";
  latent.kv_linear = "self_attn.kv_b_proj";
  const Index heads = attention.heads.heads;
  const Index size = config.size("qk_nope_head_dim", 128) + latent.rotated;
  if (latent.value_size > size) config.refuse("v_head_dim", "but values that are wider than keys are not implemented");
  const bool bias = config.flag("attention_bias", false);
  const Linear queries = latent.query_rank > 0 ? Linear{"self_attn.q_a_proj", latent.query_rank, bias}
                                               : Linear{"self_attn.q_proj", heads * size};
  attention.modules.in = {queries, {"self_attn.kv_a_proj_with_mqa", latent.kv_rank + latent.rotated, bias}};
  attention.heads = {heads, heads, size};
  attention.scale = yarn_score_factor(config) / std::sqrt(static_cast<float>(size));
  attention.latent = latent;
}

Config with_latent_glm_defaults(const Config& config) {
  return with_defaults(config, {{"max_position_embeddings", 202752},
                                {"rms_norm_eps", 1e-5},
                                {"qk_nope_head_dim", 192},
                                {"v_head_dim", 256},
                                {"n_group", 1},
                                {"topk_group", 1}});
}

}  // namespace

Router read_sigmoid_router(const Config& config, const std::string& name) {
  config.refuse_unless("scoring_func", "sigmoid");
  config.refuse_unless("topk_method", "noaux_tc");
  Router router;
  router.name = name;
  router.experts = config.size("n_routed_experts", config.size("num_local_experts", 256));
  router.chosen = config.size("num_experts_per_tok", 8);
  router.renormalizes = config.flag("norm_topk_prob", true);
  router.sigmoid = true;
  router.scale = static_cast<float>(config.positive("routed_scaling_factor", 1));
  router.groups = config.size("n_group", 1);
  router.chosen_groups = config.size("topk_group", 1);
  router.choice_bias = name + ".e_score_correction_bias";
  if (router.experts % router.groups != 0 || router.chosen_groups > router.groups ||
      (router.groups > 1 && router.chosen > router.chosen_groups * router.experts / router.groups))
    config.refuse("n_group", "which does not fit the numbers of experts and of chosen groups");
  return router;
}

Architecture describe_deepseek_v3(const Config& config) {
  OrderedJson values = with_defaults(config, {{"max_position_embeddings", 4096},
                                              {"q_lora_rank", 1536},
                                              {"n_group", 8},
                                              {"topk_group", 4},
                                              {"routed_scaling_factor", 2.5},
                                              {"first_k_dense_replace", 3}})
                           .values();
  values["head_dim"] = config.size("qk_rope_head_dim", 64);  // as far as RoPE is concerned
  const Config full(values, config.source());
  Architecture model = describe_llama(full);
  use_latent_attention(only<Attention>(model), full);
  use_deepseek_experts(model, full);
  return model;
}

Architecture describe_deepseek_v32(const Config& config) {
  config.refuse_unless("rope_interleave", true);
  Architecture model = describe_deepseek_v3(with_defaults(config, {{"max_position_embeddings", 163840}}));
  add_indexer(model, config.size("index_topk", 2048));
  return model;
}

Architecture describe_glm_moe_dsa(const Config& config) {
  return describe_deepseek_v32(with_defaults(with_latent_glm_defaults(config), {{"q_lora_rank", 2048}}));
}

Architecture describe_glm4_moe_lite(const Config& config) {
  return describe_deepseek_v3(with_defaults(with_latent_glm_defaults(config), {{"q_lora_rank", 768},
                                                                               {"num_experts_per_tok", 4},
                                                                               {"routed_scaling_factor", 1.8},
                                                                               {"first_k_dense_replace", 1}}));
}

Architecture describe_glm4_moe(const Config& config) {
  const Config full = with_defaults(config, {{"max_position_embeddings", 131072},
                                             {"rms_norm_eps", 1e-5},
                                             {"num_key_value_heads", 8},
                                             {"partial_rotary_factor", 0.5}});
  Architecture model = describe_llama(full);
  Attention& attention = only<Attention>(model);
  attention.modules.out.bias = false;
  if (full.flag("use_qk_norm", false)) {
    attention.query_norm = "self_attn.q_norm";
    attention.key_norm = "self_attn.k_norm";
  }
  use_deepseek_experts(model, full);
  return model;
}

}  // namespace gptq
