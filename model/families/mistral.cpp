#include "model/families/families.h"

namespace gptq {

Architecture describe_mistral(const Config& config) {
  config.refuse_unless("layer_types", nullptr);  // transformers passes over it, and vLLM does not
  const Config full = with_defaults(
      config, {{"max_position_embeddings", 131072}, {"num_key_value_heads", 8}, {"sliding_window", 4096}});
  Architecture model = describe_llama(full);
  model.attention.window = read_window(full, model.layers, [](Index /*layer*/) { return true; });
  return model;
}

Architecture describe_mixtral(const Config& config) {
  Architecture model = describe_mistral(
      with_defaults(config, {{"rms_norm_eps", 1e-5}, {"rope_theta", 1e6}, {"sliding_window", nullptr}}));
  const Index inner = config.size("intermediate_size");
  model.mlp.modules.in = {{"block_sparse_moe.experts.{}.w1", inner}, {"block_sparse_moe.experts.{}.w3", inner}};
  model.mlp.modules.out.name = "block_sparse_moe.experts.{}.w2";
  model.mlp.mixture = {config.size("num_local_experts", config.size("num_experts", 8)),
                       config.size("num_experts_per_tok", 2), "block_sparse_moe.gate", true};
  return model;
}

}  // namespace gptq
