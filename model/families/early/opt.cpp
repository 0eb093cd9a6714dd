#include "model/families/families.h"

namespace gptq {

Architecture describe_opt(const Config& config) {
  config.refuse_unless("layer_norm_elementwise_affine", true);
  const Index hidden = config.size("hidden_size");
  const Index width = config.size("word_embed_proj_dim", hidden);
  const bool bias = config.flag("enable_bias", true);
  const bool norms_first = config.flag("do_layer_norm_before", true);
  const bool has_final_norm = norms_first && !config.flag("_remove_final_layer_norm", false);
  if (has_final_norm && width != hidden)
    config.refuse("word_embed_proj_dim", "which is implemented only without a final norm");
  const auto branch = [&](const char* norm, std::vector<Linear> in, const char* out) {
    return Modules{
        norms_first ? norm : "", std::move(in), {out, hidden, bias}, norms_first ? "" : norm, Closing::residual};
  };
  const HeadLayout heads = even_heads(config, "num_attention_heads", hidden, /*by_group=*/false);
  const Index inner = config.size("ffn_dim");
  const Activation activation = read_activation(config, "activation_function", "relu");
  const bool tied = config.flag("tie_word_embeddings", true);
  const Attention attention{
      .modules = branch(
          "self_attn_layer_norm",
          {{"self_attn.q_proj", hidden, bias}, {"self_attn.k_proj", hidden, bias}, {"self_attn.v_proj", hidden, bias}},
          "self_attn.out_proj"),
      .heads = heads};
  const Mlp mlp{.modules = branch("final_layer_norm", {{"fc1", inner, bias}}, "fc2"), .activation = activation};
  return {
      .layers = config.size("num_hidden_layers"),
      .hidden = hidden,
      .vocabulary = config.size("vocab_size"),
      .context = config.size("max_position_embeddings", 2048),
      .names = {.base = "model.",
                .embedding = "model.decoder.embed_tokens",
                .layers = "model.decoder.layers",
                .final_norm = has_final_norm ? "model.decoder.final_layer_norm" : "",
                .head = "lm_head"},
      .tied = tied,
      .input = {.width = width == hidden ? 0 : width,
                .projection_in = "model.decoder.project_in",
                .projection_out = "model.decoder.project_out",
                .positions = "model.decoder.embed_positions",
                .first_position = 2},
      .norm = {NormKind::layer, 1e-5F},
      .kinds = {{.branches = {attention, mlp}}},
  };
}

}  // namespace gptq
