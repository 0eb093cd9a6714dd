#include "model/families/families.h"

namespace gptq {

Architecture describe_llama(const Config& config) {
  const Index hidden = config.size("hidden_size");
  const Index inner = config.size("intermediate_size");
  const Index context = config.size("max_position_embeddings", 2048);
  const Index heads = config.size("num_attention_heads");
  const Index kv_heads = config.size("num_key_value_heads", heads);
  const Index head_size = config.size("head_dim", hidden / heads);
  const bool attention_bias = config.flag("attention_bias", false);
  const bool mlp_bias = config.flag("mlp_bias", false);
  const Rotary rotary = read_rotary(config, head_size, context);
  const Activation activation = read_activation(config, "hidden_act", "silu");
  const bool tied = config.flag("tie_word_embeddings", false);
  const auto epsilon = static_cast<float>(config.positive("rms_norm_eps", 1e-6));
  const Attention attention{.modules = {.norm = "input_layernorm",
                                        .in = {{"self_attn.q_proj", heads * head_size, attention_bias},
                                               {"self_attn.k_proj", kv_heads * head_size, attention_bias},
                                               {"self_attn.v_proj", kv_heads * head_size, attention_bias}},
                                        .out = {"self_attn.o_proj", hidden, attention_bias}},
                            .heads = {heads, kv_heads, head_size},
                            .rotary = rotary};
  const Mlp mlp{.modules = {.norm = "post_attention_layernorm",
                            .in = {{"mlp.gate_proj", inner, mlp_bias}, {"mlp.up_proj", inner, mlp_bias}},
                            .out = {"mlp.down_proj", hidden, mlp_bias}},
                .activation = activation,
                .gated = true};
  return {
      .layers = config.size("num_hidden_layers"),
      .hidden = hidden,
      .vocabulary = config.size("vocab_size"),
      .context = rotary.longest,
      .names = {.base = "model.",
                .embedding = "model.embed_tokens",
                .layers = "model.layers",
                .final_norm = "model.norm",
                .head = "lm_head"},
      .tied = tied,
      .norm = {NormKind::rms, epsilon},
      .kinds = {{.branches = {attention, mlp}}},
  };
}

}  // namespace gptq
