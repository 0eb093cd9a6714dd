#include "model/families/families.h"

namespace gptq {

Architecture describe_phi3(const Config& config) {
  const Config full = with_defaults(
      config, {{"max_position_embeddings", 4096}, {"original_max_position_embeddings", 4096}, {"rms_norm_eps", 1e-5}});
  Architecture model = describe_llama(full);
  Attention& attention = only<Attention>(model);
  attention.modules.in = {{"self_attn.qkv_proj", attention.heads.width()}};
  only<Mlp>(model).modules.in = {{"mlp.gate_up_proj", 2 * full.size("intermediate_size")}};
  add_window(model, full, every_layer);
  return model;
}

}  // namespace gptq
