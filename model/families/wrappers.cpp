#include "model/families/wrappers.h"

#include <ranges>

namespace gptq {
namespace {

struct Naming {
  std::string_view base;
  std::string_view head;
  std::string_view towers_base;
};

constexpr Naming kBesideTowers{"model.", "lm_head", ""};
constexpr Naming kLikeLlava{"language_model.model.", "language_model.lm_head", ""};
constexpr Naming kWithinModel{"model.language_model.", "lm_head", "model."};

struct Wrapper {
  std::string_view model_type;
  std::string_view text_type;
  Naming naming;
  std::string_view towers;
  bool usually_tied = false;
};

constexpr std::array kWrappers{
    Wrapper{"gemma3", "gemma3_text", kLikeLlava, "vision_tower multi_modal_projector", true},
    Wrapper{"gemma4", "gemma4_text", kWithinModel, "vision_tower audio_tower embed_vision embed_audio", true},
    Wrapper{"kimi_k25", "kimi_k2", kLikeLlava, "vision_tower mm_projector"},
    Wrapper{"mistral3", "mistral", kLikeLlava, "vision_tower multi_modal_projector", true},
    Wrapper{"qwen2_5_vl", "qwen2_5_vl_text", kBesideTowers, "visual"},
    Wrapper{"qwen2_vl", "qwen2_vl_text", kBesideTowers, "visual"},
    Wrapper{"qwen3_5", "qwen3_5_text", kWithinModel, "visual"},
    Wrapper{"qwen3_5_moe", "qwen3_5_moe_text", kWithinModel, "visual"},
    Wrapper{"qwen3_vl", "qwen3_vl_text", kWithinModel, "visual"},
    Wrapper{"qwen3_vl_moe", "qwen3_vl_moe_text", kWithinModel, "visual"},
    Wrapper{"qwen4", "qwen4_text", kWithinModel, "visual"},
    Wrapper{"qwen4_moe", "qwen4_moe_text", kWithinModel, "visual"},
};

const Wrapper* wrapper_of(const Config& config) {
  const auto* found = std::ranges::find(kWrappers, config.text("model_type"), &Wrapper::model_type);
  return found == kWrappers.end() ? nullptr : found;
}

}  // namespace

std::vector<std::string_view> wrapper_types() {
  return {std::from_range, kWrappers | std::views::transform(&Wrapper::model_type)};
}

Config language_config(const Config& config) {
  const Wrapper* wrapper = wrapper_of(config);
  if (wrapper == nullptr) return config;
  const Config text = config.has("text_config") ? config.object("text_config") : config;  // old ones are flat
  OrderedJson values = text.values();
  if (wrapper->model_type != "mistral3" || text.text("model_type", "mistral3") == "mistral3")
    values["model_type"] = wrapper->text_type;
  return {values, text.source()};
}

void wrap(const Config& config, Architecture& model) {
  const Wrapper* wrapper = wrapper_of(config);
  if (wrapper == nullptr) return;
  Architecture::Names& names = model.names;
  Architecture::LayerInputs& inputs = model.layer_inputs;
  for (std::string* name : {&names.embedding, &names.layers, &names.final_norm, &names.final_hyper_connection,
                            &inputs.table, &inputs.projection, &inputs.norm}) {
    if (!name->empty()) name->replace(0, names.base.size(), wrapper->naming.base);
  }
  names.base = wrapper->naming.base;
  names.head = wrapper->naming.head;
  names.towers_base = wrapper->naming.towers_base;
  names.towers = wrapper->towers | std::views::split(' ') | std::ranges::to<std::vector<std::string>>();
  // A head that is stored counts all the same.
  model.tied = model.tied || config.flag("tie_word_embeddings", wrapper->usually_tied);
}

}  // namespace gptq
