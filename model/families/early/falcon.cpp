#include "model/families/families.h"

namespace gptq {

// Every flag that decides the layout is written out, because loaders disagree on the defaults.
Config modernize_falcon(const Config& config) {
  const bool legacy = config.text("model_type") != "falcon";
  OrderedJson values = config.values();
  for (const auto& [old_key, key] : {std::pair{"n_head", "num_attention_heads"},
                                     {"n_layer", "num_hidden_layers"},
                                     {"n_head_kv", "num_kv_heads"},
                                     {"n_embed", "hidden_size"}}) {
    if (!config.has(old_key)) continue;
    if (config.has(key) && config.size(key) != config.size(old_key)) {
      config.refuse(old_key, std::string("but '") + key + "', its newer name, says otherwise");
    }
    values[key] = config.size(old_key);
    values.erase(old_key);
  }
  values.erase("auto_map");  // the publisher's own code knows nothing of quantized weights
  values["model_type"] = "falcon";
  values["architectures"] = {"FalconForCausalLM"};

  const bool grouped = config.flag("new_decoder_architecture", config.has("n_head_kv"));
  const bool multi_query = config.flag("multi_query", !legacy || grouped);
  values["new_decoder_architecture"] = grouped;
  values["multi_query"] = multi_query;
  values["parallel_attn"] = config.flag("parallel_attn", !legacy);
  if (grouped) values["num_ln_in_parallel_attn"] = config.size("num_ln_in_parallel_attn", 2);
  if (!grouped && multi_query) values["num_kv_heads"] = 1;
  return {values, config.source()};
}

Architecture describe_falcon(const Config& config) {
  const Index hidden = config.size("hidden_size");
  const Index context = config.size("max_position_embeddings", 2048);
  const Index heads = config.size("num_attention_heads");
  HeadLayout layout = even_heads(config, "num_attention_heads", hidden, /*by_group=*/true);
  layout.kv_heads = config.size("num_kv_heads", heads);
  const bool grouped = config.flag("new_decoder_architecture", false);
  const bool parallel = config.flag("parallel_attn", true);
  const Index parallel_norms = config.size("num_ln_in_parallel_attn", 1);
  const bool two_norms = parallel && parallel_norms == 2;
  const bool alibi = config.flag("alibi", false);
  const bool bias = config.flag("bias", false);

  if (grouped && !parallel) config.refuse("parallel_attn", "but new_decoder_architecture needs it to be true");
  if (parallel && parallel_norms > (grouped ? 2 : 1))
    config.refuse("num_ln_in_parallel_attn", "which this layout cannot have");
  const auto rotary = alibi ? std::nullopt : std::optional(read_rotary(config, layout.head_size, context));
  const Index inner = config.size("ffn_hidden_size", 4 * hidden);
  const Activation activation = read_activation(config, "activation", "gelu");
  const bool tied = config.flag("tie_word_embeddings", true);
  const auto epsilon = static_cast<float>(config.positive("layer_norm_epsilon", 1e-5));
  const Attention attention{.modules = {.norm = two_norms ? "ln_attn" : "input_layernorm",
                                        .in = {{"self_attention.query_key_value", layout.width(), bias}},
                                        .out = {"self_attention.dense", hidden, bias}},
                            .heads = layout,
                            .rotary = rotary,
                            .alibi = alibi ? std::optional(Alibi::before_scaling) : std::nullopt};
  const Mlp mlp{.modules = {.norm = two_norms  ? "ln_mlp"
                                    : parallel ? "input_layernorm"
                                               : "post_attention_layernorm",
                            .in = {{"mlp.dense_h_to_4h", inner, bias}},
                            .out = {"mlp.dense_4h_to_h", hidden, bias}},
                .activation = activation};
  return {
      .layers = config.size("num_hidden_layers"),
      .hidden = hidden,
      .vocabulary = config.size("vocab_size"),
      .context = context,
      .names = {.base = "transformer.",
                .embedding = "transformer.word_embeddings",
                .layers = "transformer.h",
                .final_norm = "transformer.ln_f",
                .head = "lm_head"},
      .tied = tied,
      .norm = {NormKind::layer, epsilon},
      .kinds = {{.branches = {attention, mlp}, .residual = parallel ? Residual::parallel : Residual::sequential}},
  };
}

}  // namespace gptq
