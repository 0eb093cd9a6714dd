#include <cmath>

#include "model/families/families.h"

namespace gptq {

Architecture describe_gemma(const Config& config, Index period) {
  const Config full = with_defaults(config, {{"num_attention_heads", 8},
                                             {"num_key_value_heads", 4},
                                             {"head_dim", 256},
                                             {"sliding_window", 4096},
                                             {"tie_word_embeddings", true}});
  Architecture model = describe_llama(full);
  model.input.scale = std::sqrt(static_cast<float>(model.hidden));
  model.norm.weight_offset = 1;
  model.logit_cap = static_cast<float>(full.positive("final_logit_softcapping", 0));
  Attention& attention = only<Attention>(model);
  attention.modules.closing_norm = "post_attention_layernorm";
  attention.scale = static_cast<float>(1 / std::sqrt(full.positive("query_pre_attn_scalar", 256)));
  Mlp& mlp = only<Mlp>(model);
  mlp.modules.norm = "pre_feedforward_layernorm";
  mlp.modules.closing_norm = "post_feedforward_layernorm";
  mlp.activation = read_activation(full, "hidden_activation", "gelu_pytorch_tanh");
  add_window(model, full, [&](Index layer) { return (layer + 1) % period != 0; });
  return model;
}

void make_bidirectional(Architecture& model) {
  for (Attention& attention : model.branches<Attention>()) {
    attention.bidirectional = true;
    if (attention.window > 0) attention.window = attention.window / 2 + 1;
  }
}

Architecture describe_gemma2(const Config& config) {
  const Config full = with_defaults(
      config, {{"max_position_embeddings", 8192}, {"final_logit_softcapping", 30}, {"attn_logit_softcapping", 50}});
  full.refuse_unless("use_bidirectional_attention", false);
  Architecture model = describe_gemma(full, 2);
  for (Attention& attention : model.branches<Attention>())
    attention.score_cap = static_cast<float>(full.positive("attn_logit_softcapping", 0));
  return model;
}

Architecture describe_gemma3_text(const Config& config) {
  config.refuse_unless("attn_logit_softcapping", nullptr);
  const Config full =
      with_defaults(config, {{"vocab_size", 262208}, {"max_position_embeddings", 131072}, {"rope_theta", 1e6}});
  Architecture model = describe_gemma(without_rope(full), config.size("sliding_window_pattern", 6));
  // The old spelling has the RoPE of the layers with no window at the top, and only a theta for the others.
  const OrderedJson local{{"rope_theta", config.positive("rope_local_base_freq", 1e4)}};
  for (Attention& attention : model.branches<Attention>()) {
    const bool has_window = attention.window > 0;
    attention.rotary =
        read_rotary_of_kind(config, has_window ? "sliding_attention" : "full_attention",
                            has_window ? local : full.values(), attention.heads.head_size, model.context);
    attention.query_norm = "self_attn.q_norm";
    attention.key_norm = "self_attn.k_norm";
  }
  if (config.flag("use_bidirectional_attention", false)) make_bidirectional(model);
  return model;
}

}  // namespace gptq
