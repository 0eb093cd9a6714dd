#include "model/families/families.h"

namespace gptq {

Architecture describe_gpt_neox(const Config& config) {
  const Index hidden = config.size("hidden_size");
  const Index context = config.size("max_position_embeddings", 2048);
  const HeadLayout heads = even_heads(config, "num_attention_heads", hidden, /*by_group=*/true);
  const bool bias = config.flag("attention_bias", true);
  const Config rope = with_defaults(config, {{"rope_theta", config.positive("rotary_emb_base", 10000)},
                                             {"partial_rotary_factor", config.positive("rotary_pct", 0.25)}});
  const auto rotary = read_rotary(rope, heads.head_size, context);
  const Index inner = config.size("intermediate_size");
  const Activation activation = read_activation(config, "hidden_act", "gelu");
  const bool tied = config.flag("tie_word_embeddings", false);
  const auto epsilon = static_cast<float>(config.positive("layer_norm_eps", 1e-5));
  const bool parallel = config.flag("use_parallel_residual", true);
  const Attention attention{.modules = {.norm = "input_layernorm",
                                        .in = {{"attention.query_key_value", 3 * hidden, bias}},
                                        .out = {"attention.dense", hidden, bias}},
                            .heads = heads,
                            .rotary = rotary};
  const Mlp mlp{.modules = {.norm = "post_attention_layernorm",
                            .in = {{"mlp.dense_h_to_4h", inner, true}},
                            .out = {"mlp.dense_4h_to_h", hidden, true}},
                .activation = activation};
  return {
      .layers = config.size("num_hidden_layers"),
      .hidden = hidden,
      .vocabulary = config.size("vocab_size"),
      .context = context,
      .names = {.base = "gpt_neox.",
                .embedding = "gpt_neox.embed_in",
                .layers = "gpt_neox.layers",
                .final_norm = "gpt_neox.final_layer_norm",
                .head = "embed_out"},
      .tied = tied,
      .norm = {NormKind::layer, epsilon},
      .kinds = {{.branches = {attention, mlp}, .residual = parallel ? Residual::parallel : Residual::sequential}},
  };
}

}  // namespace gptq
