#pragma once

#include <array>
#include <functional>

#include "model/description/architecture.h"

// Read whatever may be refused before writing out an Architecture's `names` and all that follows them. When an
// initializer throws after such nested braces, GCC destroys some of their strings twice.

namespace gptq {

// One description for each family, listed in registry.cpp.
Architecture describe_bloom(const Config& config);
Architecture describe_deepseek_v3(const Config& config);
Architecture describe_deepseek_v32(const Config& config);
Architecture describe_falcon(const Config& config);
Architecture describe_gemma2(const Config& config);
Architecture describe_gemma3_text(const Config& config);
Architecture describe_gemma4_text(const Config& config);
Architecture describe_glm4_moe(const Config& config);
Architecture describe_glm4_moe_lite(const Config& config);
Architecture describe_glm_moe_dsa(const Config& config);
Architecture describe_gpt2(const Config& config);
Architecture describe_gpt_neox(const Config& config);
Architecture describe_granite(const Config& config);
Architecture describe_granite_moe(const Config& config);
Architecture describe_llama(const Config& config);
Architecture describe_minimax_m2(const Config& config);
Architecture describe_ministral3(const Config& config);
Architecture describe_mistral(const Config& config);
Architecture describe_mixtral(const Config& config);
Architecture describe_nemotron_h(const Config& config);
Architecture describe_olmo3(const Config& config);
Architecture describe_opt(const Config& config);
Architecture describe_phi3(const Config& config);
Architecture describe_qwen2(const Config& config);
Architecture describe_qwen2_vl_text(const Config& config);
Architecture describe_qwen3(const Config& config);
Architecture describe_qwen3_5_moe_text(const Config& config);
Architecture describe_qwen3_5_text(const Config& config);
Architecture describe_qwen3_moe(const Config& config);
Architecture describe_qwen3_next(const Config& config);
Architecture describe_qwen3_vl_moe_text(const Config& config);
Architecture describe_qwen3_vl_text(const Config& config);
Architecture describe_qwen4_moe_text(const Config& config);
Architecture describe_qwen4_text(const Config& config);
Architecture describe_smollm3(const Config& config);
Architecture describe_t5(const Config& config);

Config modernize_falcon(const Config& config);

/// The config with transformers' defaults for the keys that it does not have. A null stays.
Config with_defaults(const Config& config, const OrderedJson& defaults);

/// For a family whose layers have no RoPE, or one for each kind.
Config without_rope(const Config& config);

Activation read_activation(const Config& config, const std::string& key, const std::string& otherwise);

/// Heads that share the width evenly, each with its own key and value.
HeadLayout even_heads(const Config& config, const std::string& key, Index hidden, bool by_group);

/// A list of whole numbers, which is empty if the config has none.
std::vector<Index> read_numbers(const Config& config, const std::string& key);

/// The branch of one type, in a model whose layers are still all alike.
template <class Type>
Type& only(Architecture& model) {
  return *model.branches<Type>().begin();
}

/// Gives `sliding_window` to the layers that `layer_types` names, or without that list to those where `usually` holds.
void add_window(Architecture& model, const Config& config, const std::function<bool(Index)>& usually);

/// The name of each layer's kind, out of the `known` ones. Empty if the config has no such list.
std::vector<std::string> read_layer_types(const Config& config, const std::string& key, Index layers,
                                          std::initializer_list<std::string_view> known);

/// The RoPE of one kind of layer, in a config that has settings for each kind. `otherwise` has old spellings and
/// defaults.
Rotary read_rotary_of_kind(const Config& config, const std::string& kind, OrderedJson otherwise, Index head_size,
                           Index context);

/// The names of an MLP's linears: those that read its input, and then the last.
using MlpNames = std::initializer_list<std::string_view>;
inline constexpr MlpNames kGateUpDown{"gate_proj", "up_proj", "down_proj"};

/// An MLP with the norm and the activation of `like`, but in another `module`, of another width and with no biases.
Mlp resized(Mlp like, const std::string& module, Index inner, const MlpNames& names = kGateUpDown);

/// Experts in `module`.N that are like the model's dense MLP, in a model whose layers all still have one.
Experts experts_like_mlp(Architecture& model, const Router& router, const std::string& module, Index inner,
                         const MlpNames& names = kGateUpDown);

/// Replaces the last branch of some layers.
void use_experts(Architecture& model, const Experts& experts, const std::function<bool(Index)>& in_layer);
inline bool every_layer(Index /*layer*/) {
  return true;
}

/// Sparse attention keeps every key in texts of up to `budget` tokens, which so becomes the model's context.
void add_indexer(Architecture& model, Index budget);

/// DeepSeek's router, with sigmoid scores, a bias for choosing and groups of experts.
Router read_sigmoid_router(const Config& config, const std::string& name);

/// What Gemma 2 to 4 have in common. Every `period`th layer has no window.
Architecture describe_gemma(const Config& config, Index period);
/// Gemma's windows then span both sides.
void make_bidirectional(Architecture& model);

/// Qwen3-MoE's experts, and whether a layer has them.
Experts read_qwen_experts(const Config& config, Architecture& model);
std::function<bool(Index)> read_qwen_sparse_layers(const Config& config);

}  // namespace gptq
