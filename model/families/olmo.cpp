#include "model/families/families.h"

namespace gptq {

// Its norms follow its branches. Only the layers with no window stretch their RoPE.
Architecture describe_olmo3(const Config& config) {
  const Config full = with_defaults(config, {{"rms_norm_eps", 1e-5}, {"sliding_window", 4096}, {"rope_theta", 5e5}});
  Architecture model = describe_llama(without_rope(full));
  add_window(model, full, [](Index layer) { return (layer + 1) % 4 != 0; });
  for (Attention& attention : model.branches<Attention>()) {
    attention.modules.norm.clear();
    attention.modules.closing_norm = "post_attention_layernorm";
    attention.query_norm = "self_attn.q_norm";
    attention.key_norm = "self_attn.k_norm";
    attention.norms_span_heads = true;
    attention.rotary = attention.window > 0 ? read_rotary_of_kind(full, "sliding_attention", {{"rope_theta", 5e5}},
                                                                  attention.heads.head_size, model.context)
                                            : read_rotary_of_kind(full, "full_attention", full.values(),
                                                                  attention.heads.head_size, model.context);
  }
  for (Mlp& mlp : model.branches<Mlp>()) {
    mlp.modules.norm.clear();
    mlp.modules.closing_norm = "post_feedforward_layernorm";
  }
  return model;
}

}  // namespace gptq
