#include "model/families/families.h"

namespace gptq {

Architecture describe_bloom(const Config& config) {
  config.refuse_unless("slow_but_exact", false);  // which leaves out biases
  const Index hidden = config.size(config.has("n_embed") ? "n_embed" : "hidden_size");
  const HeadLayout heads = even_heads(config, config.has("n_head") ? "n_head" : "num_attention_heads", hidden,
                                      /*by_group=*/true);
  const bool tied = config.flag("tie_word_embeddings", true);
  const auto epsilon = static_cast<float>(config.positive("layer_norm_epsilon", 1e-5));
  const Attention attention{.modules = {.norm = "input_layernorm",
                                        .in = {{"self_attention.query_key_value", 3 * hidden, true}},
                                        .out = {"self_attention.dense", hidden, true}},
                            .heads = heads,
                            .alibi = Alibi::after_scaling};
  const Mlp mlp{.modules = {.norm = "post_attention_layernorm",
                            .in = {{"mlp.dense_h_to_4h", 4 * hidden, true}},
                            .out = {"mlp.dense_4h_to_h", hidden, true}},
                .activation = Activation::gelu_tanh};
  return {
      .layers = config.size(config.has("n_layer") ? "n_layer" : "num_hidden_layers"),
      .hidden = hidden,
      .vocabulary = config.size("vocab_size"),
      .context = config.size("seq_length", 2048),
      .names = {.base = "transformer.",
                .embedding = "transformer.word_embeddings",
                .layers = "transformer.h",
                .final_norm = "transformer.ln_f",
                .head = "lm_head"},
      .tied = tied,
      .input = {.norm = "transformer.word_embeddings_layernorm"},
      .norm = {NormKind::layer, epsilon},
      .kinds = {{.branches = {attention, mlp}}},
  };
}

}  // namespace gptq
