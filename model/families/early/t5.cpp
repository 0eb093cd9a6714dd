#include "model/families/families.h"

namespace gptq {

// The encoder of T5 v1.1 and Flan-T5. A decoder is carried over.
Architecture describe_t5(const Config& config) {
  if (config.text("feed_forward_proj", "relu") != "gated-gelu")
    config.refuse("feed_forward_proj", "but only gated-gelu, as in T5 v1.1, is implemented");
  const Index hidden = config.size("d_model");
  const Index inner = config.size("d_ff");
  const HeadLayout heads{config.size("num_heads"), config.size("num_heads"), config.size("d_kv", 64)};
  const Index width = heads.heads * heads.head_size;
  RelativeBias bias{"layer.0.SelfAttention.relative_attention_bias", config.size("relative_attention_num_buckets", 32),
                    config.size("relative_attention_max_distance", 128)};
  if (bias.buckets < 4 || bias.farthest <= bias.buckets / 4)
    config.refuse("relative_attention_num_buckets", "which does not fit relative_attention_max_distance");
  const auto epsilon = static_cast<float>(config.positive("layer_norm_epsilon", 1e-6));
  const Attention attention{.modules = {.norm = "layer.0.layer_norm",
                                        .in = {{"layer.0.SelfAttention.q", width},
                                               {"layer.0.SelfAttention.k", width},
                                               {"layer.0.SelfAttention.v", width}},
                                        .out = {"layer.0.SelfAttention.o", hidden}},
                            .heads = heads,
                            .relative_bias = std::move(bias),
                            .scale = 1,
                            .bidirectional = true};
  const Mlp mlp{.modules = {.norm = "layer.1.layer_norm",
                            .in = {{"layer.1.DenseReluDense.wi_0", inner}, {"layer.1.DenseReluDense.wi_1", inner}},
                            .out = {"layer.1.DenseReluDense.wo", hidden}},
                .activation = Activation::gelu_tanh,
                .gated = true};
  return {
      .layers = config.size("num_layers"),
      .hidden = hidden,
      .vocabulary = config.size("vocab_size"),
      .context = config.size("n_positions", 512),
      .names = {.embedding = "shared", .layers = "encoder.block", .final_norm = "encoder.final_layer_norm"},
      .outgrows_f16 = true,
      .norm = {NormKind::rms, epsilon},
      .kinds = {{.branches = {attention, mlp}}},
  };
}

}  // namespace gptq
