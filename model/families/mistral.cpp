#include "model/families/families.h"

namespace gptq {

Architecture describe_mistral(const Config& config) {
  config.refuse_unless("layer_types", nullptr);  // transformers passes over it, and vLLM does not
  const Config full = with_defaults(
      config, {{"max_position_embeddings", 131072}, {"num_key_value_heads", 8}, {"sliding_window", 4096}});
  Architecture model = describe_llama(full);
  add_window(model, full, [](Index /*layer*/) { return true; });
  return model;
}

Architecture describe_mixtral(const Config& config) {
  Architecture model = describe_mistral(
      with_defaults(config, {{"rms_norm_eps", 1e-5}, {"rope_theta", 1e6}, {"sliding_window", nullptr}}));
  const Index inner = config.size("intermediate_size");
  const Index count = config.size("num_local_experts", config.size("num_experts", 8));
  const Router router{"block_sparse_moe.gate", count, config.size("num_experts_per_tok", 2), true};
  use_experts(model, router, inner,
              {"block_sparse_moe.experts.{}.w1", "block_sparse_moe.experts.{}.w3", "block_sparse_moe.experts.{}.w2"},
              [](Index /*layer*/) { return true; });
  return model;
}

}  // namespace gptq
