#include <array>
#include <set>

#include "kernels/core/error.h"
#include "model/families/families.h"
#include "model/families/wrappers.h"

namespace gptq {
namespace {

struct Family {
  std::string_view model_type;
  Architecture (*describe)(const Config&);
  /// The options that this family implements, out of those that the others refuse or pass over.
  std::string_view own_options;
  Config (*modernize)(const Config&) = nullptr;
};

constexpr std::string_view kOfDeepSeek = "num_local_experts num_experts";
constexpr std::string_view kOfGranite =
    "attention_multiplier embedding_multiplier residual_multiplier logits_scaling num_local_experts";
constexpr std::string_view kOfQwenHybrids = "partial_rotary_factor num_experts";
constexpr std::string_view kOfQwenMixtures = "sliding_window num_local_experts num_experts";

constexpr std::array kFamilies{
    Family{"bloom", describe_bloom},
    Family{"deepseek_v3", describe_deepseek_v3, kOfDeepSeek},
    Family{"deepseek_v32", describe_deepseek_v32, kOfDeepSeek},
    Family{"falcon", describe_falcon, "", modernize_falcon},
    Family{"gemma2", describe_gemma2,
           "sliding_window attn_logit_softcapping final_logit_softcapping query_pre_attn_scalar"},
    Family{"gemma3_text", describe_gemma3_text, "sliding_window final_logit_softcapping query_pre_attn_scalar"},
    Family{"gemma4_text", describe_gemma4_text, "sliding_window final_logit_softcapping num_experts"},
    Family{"glm4_moe", describe_glm4_moe, "num_local_experts partial_rotary_factor use_qk_norm"},
    Family{"glm4_moe_lite", describe_glm4_moe_lite, kOfDeepSeek},
    Family{"glm_moe_dsa", describe_glm_moe_dsa, kOfDeepSeek},
    Family{"gpt2", describe_gpt2},
    Family{"gpt_neox", describe_gpt_neox, "partial_rotary_factor rotary_pct"},
    Family{"granite", describe_granite, kOfGranite},
    Family{"granitemoe", describe_granite_moe, kOfGranite},
    Family{"granitemoeshared", describe_granite_moe, kOfGranite},
    Family{"kimi_k2", describe_deepseek_v3, kOfDeepSeek},
    Family{"llama", describe_llama},
    Family{"minimax_m2", describe_minimax_m2, "num_local_experts num_experts partial_rotary_factor use_qk_norm"},
    Family{"ministral3", describe_ministral3, "sliding_window"},
    Family{"mistral", describe_mistral, "sliding_window"},
    Family{"mixtral", describe_mixtral, "sliding_window num_local_experts num_experts"},
    Family{"nemotron_h", describe_nemotron_h, "num_local_experts partial_rotary_factor"},
    Family{"olmo3", describe_olmo3, "sliding_window"},
    Family{"opt", describe_opt},
    Family{"phi3", describe_phi3, "sliding_window partial_rotary_factor"},
    Family{"qwen2", describe_qwen2, "sliding_window"},
    Family{"qwen2_5_vl_text", describe_qwen2_vl_text, "sliding_window"},
    Family{"qwen2_vl_text", describe_qwen2_vl_text, "sliding_window"},
    Family{"qwen3", describe_qwen3, "sliding_window"},
    Family{"qwen3_5_moe_text", describe_qwen3_5_moe_text, kOfQwenHybrids},
    Family{"qwen3_5_text", describe_qwen3_5_text, kOfQwenHybrids},
    Family{"qwen3_moe", describe_qwen3_moe, kOfQwenMixtures},
    Family{"qwen3_next", describe_qwen3_next, kOfQwenHybrids},
    Family{"qwen3_vl_moe_text", describe_qwen3_vl_moe_text, kOfQwenMixtures},
    Family{"qwen3_vl_text", describe_qwen3_vl_text},
    Family{"qwen4_moe_text", describe_qwen4_moe_text, kOfQwenHybrids},
    Family{"qwen4_text", describe_qwen4_text, kOfQwenHybrids},
    Family{"RefinedWeb", describe_falcon, "", modernize_falcon},
    Family{"RefinedWebModel", describe_falcon, "", modernize_falcon},
    Family{"smollm3", describe_smollm3, "sliding_window no_rope_layers"},
    Family{"t5", describe_t5, "is_encoder_decoder"},
};

const Family& family_of(const Config& config) {
  const std::string type = config.text("model_type");
  std::set<std::string_view> known(std::from_range, wrapper_types());
  for (const Family& family : kFamilies) {
    if (family.model_type == type) return family;
    if (!family.model_type.ends_with("_text")) known.insert(family.model_type);
  }
  config.refuse("model_type", fmt::format("which is not a known architecture. These are: {}.", fmt::join(known, ", ")));
}

bool implements(const Family& family, std::string_view option) {
  return family.own_options.contains(option);
}

/// Options that transformers acts on in any family.
void refuse_general_options(const Config& config, const Family& family) {
  for (const char* key : {"is_encoder_decoder", "add_cross_attention", "apply_residual_connection_post_layernorm"}) {
    if (!implements(family, key)) config.refuse_unless(key, false);
  }
  for (const char* key : {"rope_scaling", "rope_parameters"}) {
    if (!implements(family, "partial_rotary_factor")) config.object(key).refuse_unless("partial_rotary_factor", 1);
  }
}

/// The options of related families that the config sets. transformers passes over them in this one.
std::vector<std::string> foreign_options(const Config& config, const Family& family) {
  std::vector<std::string> found;
  const auto note = [&](std::initializer_list<const char*> keys, const OrderedJson& neutral) {
    for (const char* key : keys) {
      if (!implements(family, key) && config.has(key) && config.values()[key] != neutral) found.emplace_back(key);
    }
  };
  note({"attn_logit_softcapping", "final_logit_softcapping", "attention_multiplier", "clip_qkv", "num_experts",
        "num_local_experts", "query_pre_attn_scalar", "no_rope_layers"},
       nullptr);
  note({"rope_interleaved", "qk_layernorm", "use_qk_norm"}, false);
  note({"partial_rotary_factor", "rotary_pct", "embedding_multiplier", "residual_multiplier", "logits_scaling",
        "logit_scale"},
       1);
  if (config.flag("use_sliding_window", true)) note({"sliding_window"}, nullptr);
  return found;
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
  } else if (!model.is_causal() || has_side_head || !writes) {
    model.output = Output::states;
  }
}

void check_sizes(const Config& config, const Architecture& model) {
  constexpr Index kMostExperts = 1024;
  constexpr Index kMostTaps = 16;
  constexpr Index kWidest = Index{1} << 20;
  for (const Attention& attention : model.branches<Attention>()) {
    const HeadLayout& heads = attention.heads;
    if (heads.heads % heads.kv_heads != 0) {
      throw InputError("{}: {} key-value heads do not divide {} attention heads", config.source(), heads.kv_heads,
                       heads.heads);
    }
    if (heads.head_size == 0) throw InputError("{}: the head size comes to 0", config.source());
  }
  for (const Recurrent& mixer : model.branches<Recurrent>()) {
    if (mixer.heads % mixer.key_heads != 0 || mixer.taps > kMostTaps) {
      throw InputError("{}: {} key heads must divide {} recurrent heads, and the convolution may have up to {} taps",
                       config.source(), mixer.key_heads, mixer.heads, kMostTaps);
    }
  }
  if (const Router router = model.largest_router(); router.chosen > router.experts || router.experts > kMostExperts) {
    throw InputError("{}: {} of {} experts cannot be chosen; there may be up to {}", config.source(), router.chosen,
                     router.experts, kMostExperts);
  }
  const auto too_wide = [](const Stage& stage) { return std::max(stage.inputs, stage.outputs()) > kWidest; };
  if (model.layers > kMostLayers || model.residual_width() > kWidest ||
      std::ranges::any_of(model.distinct_stages(), too_wide)) {
    throw InputError("{}: the model is past the limits of {} layers and a width of {}", config.source(), kMostLayers,
                     kWidest);
  }
}

}  // namespace

Config modernized(const Config& config) {
  const Config text = language_config(config);
  const Family& family = family_of(text);
  return family.modernize == nullptr ? config : family.modernize(config);
}

Architecture describe(const Config& config, bool has_side_head) {
  const Config text = language_config(modernized(config));
  const Family& family = family_of(text);
  refuse_general_options(text, family);
  const std::vector<std::string> ignored = foreign_options(text, family);
  OrderedJson values = text.values();
  for (const std::string& key : ignored) values.erase(key);
  Architecture model = family.describe({values, text.source()});
  if (model.is_causal()) text.refuse_unless("is_causal", true);
  wrap(config, model);
  model.model_type = modernized(config).text("model_type");
  model.ignored_options = ignored;
  read_output(config, has_side_head, model);
  check_sizes(config, model);
  return model;
}

}  // namespace gptq
