#include <array>
#include <map>

#include "kernels/error.h"
#include "model/families/families.h"

namespace gptq {
namespace {

struct Family {
  std::string_view model_type;
  Architecture (*describe)(const Config&);
  Config (*modernize)(const Config&) = nullptr;
};

constexpr std::array kFamilies{
    Family{"falcon", describe_falcon, modernize_falcon},
    Family{"llama", describe_llama},
    Family{"RefinedWeb", describe_falcon, modernize_falcon},
    Family{"RefinedWebModel", describe_falcon, modernize_falcon},
};

const Family& family_of(const Config& config) {
  const std::string type = config.text("model_type");
  std::vector<std::string_view> known;
  for (const Family& family : kFamilies) {
    if (family.model_type == type) return family;
    known.push_back(family.model_type);
  }
  config.refuse("model_type", fmt::format("which is not a known architecture. These are: {}.", fmt::join(known, ", ")));
}

/// Options of related models. transformers would pass over them here, but whoever wrote one meant it.
void refuse_foreign_options(const Config& config) {
  for (const char* key : {"attn_logit_softcapping", "final_logit_softcapping", "attention_multiplier", "clip_qkv",
                          "num_experts", "num_local_experts", "query_pre_attn_scalar", "no_rope_layers"}) {
    config.refuse_unless(key, nullptr);
  }
  for (const char* key : {"apply_residual_connection_post_layernorm", "rope_interleaved", "qk_layernorm", "use_qk_norm",
                          "is_encoder_decoder", "add_cross_attention"}) {
    config.refuse_unless(key, false);
  }
  for (const char* key : {"partial_rotary_factor", "rotary_pct", "embedding_multiplier", "residual_multiplier",
                          "logits_scaling", "logit_scale"}) {
    config.refuse_unless(key, 1);
  }
  config.refuse_unless("is_causal", true);
  if (config.flag("use_sliding_window", true)) config.refuse_unless("sliding_window", nullptr);
}

void check_sizes(const Config& config, const Architecture& model) {
  constexpr Index kMostLayers = 4096;
  constexpr Index kWidest = Index{1} << 20;
  const HeadLayout& heads = model.attention.heads;
  if (heads.heads % heads.kv_heads != 0) {
    throw InputError("{}: {} key-value heads do not divide {} attention heads", config.source(), heads.kv_heads,
                     heads.heads);
  }
  if (heads.head_size == 0 || (model.attention.rotary && heads.head_size % 2 != 0)) {
    throw InputError("{}: the head size comes to {}, but must be even and positive", config.source(), heads.head_size);
  }
  const auto too_wide = [](const Stage& stage) { return std::max(stage.inputs, stage.outputs()) > kWidest; };
  if (model.layers > kMostLayers || std::ranges::any_of(model.stages(), too_wide)) {
    throw InputError("{}: the model is past the limits of {} layers and a width of {}", config.source(), kMostLayers,
                     kWidest);
  }
}

}  // namespace

Activation read_activation(const Config& config, const std::string& key, const std::string& otherwise) {
  static const std::map<std::string, Activation> known{
      {"gelu", Activation::gelu}, {"gelu_new", Activation::gelu_tanh}, {"gelu_pytorch_tanh", Activation::gelu_tanh},
      {"relu", Activation::relu}, {"silu", Activation::silu},          {"swish", Activation::silu}};
  const auto found = known.find(config.text(key, otherwise));
  if (found == known.end()) config.refuse(key, "which is not an implemented activation function");
  return found->second;
}

Config modernized(const Config& config) {
  const Family& family = family_of(config);
  return family.modernize == nullptr ? config : family.modernize(config);
}

Architecture describe(const Config& config) {
  const Family& family = family_of(config);
  refuse_foreign_options(config);
  Architecture model = family.describe(modernized(config));
  check_sizes(config, model);
  return model;
}

}  // namespace gptq
