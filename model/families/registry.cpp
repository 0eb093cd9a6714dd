#include <array>

#include "kernels/core/error.h"
#include "model/families/families.h"

namespace gptq {
namespace {

struct Family {
  std::string_view model_type;
  Architecture (*describe)(const Config&);
  /// The options that this family implements, out of those that are refused in the others.
  std::string_view own_options;
  Config (*modernize)(const Config&) = nullptr;
};

constexpr std::array kFamilies{
    Family{"bloom", describe_bloom},
    Family{"falcon", describe_falcon, "", modernize_falcon},
    Family{"gemma2", describe_gemma2,
           "sliding_window attn_logit_softcapping final_logit_softcapping query_pre_attn_scalar"},
    Family{"gemma3", describe_gemma3},
    Family{"gemma3_text", describe_gemma3_text, "sliding_window final_logit_softcapping query_pre_attn_scalar"},
    Family{"gpt2", describe_gpt2},
    Family{"gpt_neox", describe_gpt_neox, "partial_rotary_factor rotary_pct"},
    Family{"llama", describe_llama},
    Family{"mistral", describe_mistral, "sliding_window"},
    Family{"mixtral", describe_mixtral, "sliding_window num_local_experts num_experts"},
    Family{"opt", describe_opt},
    Family{"phi3", describe_phi3, "sliding_window partial_rotary_factor"},
    Family{"qwen2", describe_qwen2, "sliding_window"},
    Family{"qwen3", describe_qwen3, "sliding_window"},
    Family{"qwen3_moe", describe_qwen3_moe, "sliding_window num_local_experts num_experts"},
    Family{"RefinedWeb", describe_falcon, "", modernize_falcon},
    Family{"RefinedWebModel", describe_falcon, "", modernize_falcon},
    Family{"smollm3", describe_smollm3, "sliding_window no_rope_layers"},
    Family{"t5", describe_t5, "is_encoder_decoder"},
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
void refuse_foreign_options(const Config& config, const Family& family) {
  const auto refuse_unless = [&](const Config& within, const char* key, const OrderedJson& neutral) {
    if (family.own_options.find(key) == std::string_view::npos) within.refuse_unless(key, neutral);
  };
  for (const char* key : {"attn_logit_softcapping", "final_logit_softcapping", "attention_multiplier", "clip_qkv",
                          "num_experts", "num_local_experts", "query_pre_attn_scalar", "no_rope_layers"}) {
    refuse_unless(config, key, nullptr);
  }
  for (const char* key : {"apply_residual_connection_post_layernorm", "rope_interleaved", "qk_layernorm", "use_qk_norm",
                          "is_encoder_decoder", "add_cross_attention"}) {
    refuse_unless(config, key, false);
  }
  for (const char* key : {"partial_rotary_factor", "rotary_pct", "embedding_multiplier", "residual_multiplier",
                          "logits_scaling", "logit_scale"}) {
    refuse_unless(config, key, 1);
  }
  for (const char* key : {"rope_scaling", "rope_parameters"})
    refuse_unless(config.object(key), "partial_rotary_factor", 1);
  refuse_unless(config, "is_causal", true);
  if (config.flag("use_sliding_window", true)) refuse_unless(config, "sliding_window", nullptr);
}

Linear score_head_of(const Config& config, const Architecture& model) {
  const bool by_token = model.class_name.ends_with("ForTokenClassification");
  const bool has_old_name = by_token && (model.names.base == "transformer." || model.model_type == "gpt_neox");
  const auto labels = std::ssize(config.object("id2label").values());
  return {has_old_name ? "classifier" : "score", labels > 0 ? labels : config.size("num_labels", 2), by_token};
}

/// A class that we do not know may do anything with the states, so they are what is measured and kept.
void read_output(const Config& config, bool has_side_head, Architecture& model) {
  const OrderedJson classes = config.values().value("architectures", OrderedJson());
  if (!classes.is_null() && !(classes.is_array() && std::ranges::all_of(classes, &OrderedJson::is_string)))
    config.refuse("architectures", "but must be a list of names");
  if (!classes.empty()) model.class_name = classes.front();
  const auto is_for = [&](const char* task) { return model.class_name.ends_with(task); };
  const bool writes = classes.empty() || is_for("CausalLM") || is_for("LMHeadModel") || is_for("ConditionalGeneration");
  if (!model.is_encoder() && (is_for("ForSequenceClassification") || is_for("ForTokenClassification"))) {
    model.output = Output::scores;
    model.score_head = score_head_of(config, model);
  } else if (model.is_encoder() || has_side_head || !writes) {
    model.output = Output::states;
  }
}

void check_sizes(const Config& config, const Architecture& model) {
  constexpr Index kMostExperts = 1024;
  constexpr Index kWidest = Index{1} << 20;
  for (const Attention& attention : model.branches<Attention>()) {
    const HeadLayout& heads = attention.heads;
    if (heads.heads % heads.kv_heads != 0) {
      throw InputError("{}: {} key-value heads do not divide {} attention heads", config.source(), heads.kv_heads,
                       heads.heads);
    }
    if (heads.head_size == 0) throw InputError("{}: the head size comes to 0", config.source());
  }
  if (const Router router = model.largest_router(); router.chosen > router.experts || router.experts > kMostExperts) {
    throw InputError("{}: {} of {} experts cannot be chosen; there may be up to {}", config.source(), router.chosen,
                     router.experts, kMostExperts);
  }
  const auto too_wide = [](const Stage& stage) { return std::max(stage.inputs, stage.outputs()) > kWidest; };
  if (model.layers > kMostLayers || std::ranges::any_of(model.distinct_stages(), too_wide)) {
    throw InputError("{}: the model is past the limits of {} layers and a width of {}", config.source(), kMostLayers,
                     kWidest);
  }
}

}  // namespace

Config modernized(const Config& config) {
  const Family& family = family_of(config);
  return family.modernize == nullptr ? config : family.modernize(config);
}

Architecture describe(const Config& config, bool has_side_head) {
  const Family& family = family_of(config);
  refuse_foreign_options(config, family);
  Architecture model = family.describe(modernized(config));
  model.model_type = modernized(config).text("model_type");
  read_output(config, has_side_head, model);
  check_sizes(config, model);
  return model;
}

}  // namespace gptq
