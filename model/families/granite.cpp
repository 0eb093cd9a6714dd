#include "model/families/families.h"

namespace gptq {

// Llama with four constant factors.
Architecture describe_granite(const Config& config) {
  Architecture model = describe_llama(config);
  model.input.scale = static_cast<float>(config.positive("embedding_multiplier", 1));
  model.branch_scale = static_cast<float>(config.positive("residual_multiplier", 1));
  model.logit_scale = static_cast<float>(1 / config.positive("logits_scaling", 1));
  only<Attention>(model).scale = static_cast<float>(config.positive("attention_multiplier", 1));
  return model;
}

Architecture describe_granite_moe(const Config& config) {
  Architecture model = describe_granite(config);
  const Index count = config.size("num_local_experts", 8);
  const Index chosen = config.size("num_experts_per_tok", 2);
  const Index inner = config.size("intermediate_size");
  Experts experts = experts_like_mlp(model, {"block_sparse_moe.router.layer", count, chosen, true},
                                     "block_sparse_moe.experts", inner);
  experts.router.scale = model.branch_scale;
  const Experts::Stacks published{"block_sparse_moe.input_linear.weight", "block_sparse_moe.output_linear.weight",
                                  true};
  model.names.aliases = {{experts.stacks.in, published.in},
                         {experts.stacks.out, published.out},
                         {".router.weight", ".router.layer.weight"}};
  experts.stacks = published;
  if (const Index shared = config.count("shared_intermediate_size", 0); shared > 0) {
    experts.shared = resized(experts.each, "shared_mlp", 2 * shared, {"input_linear", "output_linear"});
    experts.router.shared_share = model.branch_scale;
  }
  use_experts(model, experts, every_layer);
  return model;
}

}  // namespace gptq
