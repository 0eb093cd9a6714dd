#include "model/families/families.h"

namespace gptq {

Architecture describe_gpt2(const Config& config) {
  config.refuse_unless("scale_attn_weights", true);
  config.refuse_unless("scale_attn_by_inverse_layer_idx", false);
  const Index hidden = config.size("n_embd");
  const HeadLayout heads = even_heads(config, "n_head", hidden, /*by_group=*/false);
  const Index inner = config.size("n_inner", 4 * hidden);
  const Activation activation = read_activation(config, "activation_function", "gelu_new");
  const bool tied = config.flag("tie_word_embeddings", true);
  const auto epsilon = static_cast<float>(config.positive("layer_norm_epsilon", 1e-5));
  const Attention attention{
      .modules = {.norm = "ln_1", .in = {{"attn.c_attn", 3 * hidden, true}}, .out = {"attn.c_proj", hidden, true}},
      .heads = heads};
  const Mlp mlp{.modules = {.norm = "ln_2", .in = {{"mlp.c_fc", inner, true}}, .out = {"mlp.c_proj", hidden, true}},
                .activation = activation};
  return {
      .layers = config.size("n_layer"),
      .hidden = hidden,
      .vocabulary = config.size("vocab_size"),
      .context = config.size("n_positions", 1024),
      .names = {.base = "transformer.",
                .embedding = "transformer.wte",
                .layers = "transformer.h",
                .final_norm = "transformer.ln_f",
                .head = "lm_head"},
      .tied = tied,
      .stores_transposed = true,
      .input = {.positions = "transformer.wpe"},
      .norm = {NormKind::layer, epsilon},
      .kinds = {{.branches = {attention, mlp}}},
  };
}

}  // namespace gptq
