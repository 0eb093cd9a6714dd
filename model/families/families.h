#pragma once

#include <array>
#include <functional>

#include "model/description/architecture.h"

// Read whatever may be refused before writing out an Architecture's `names` and all that follows them. When an
// initializer throws after such nested braces, GCC destroys some of their strings twice.

namespace gptq {

// One description for each family, listed in registry.cpp.
Architecture describe_bloom(const Config& config);
Architecture describe_falcon(const Config& config);
Architecture describe_gemma2(const Config& config);
Architecture describe_gemma3(const Config& config);
Architecture describe_gemma3_text(const Config& config);
Architecture describe_gpt2(const Config& config);
Architecture describe_gpt_neox(const Config& config);
Architecture describe_llama(const Config& config);
Architecture describe_mistral(const Config& config);
Architecture describe_mixtral(const Config& config);
Architecture describe_opt(const Config& config);
Architecture describe_phi3(const Config& config);
Architecture describe_qwen2(const Config& config);
Architecture describe_qwen3(const Config& config);
Architecture describe_qwen3_moe(const Config& config);
Architecture describe_smollm3(const Config& config);
Architecture describe_t5(const Config& config);

Config modernize_falcon(const Config& config);

/// The config with transformers' defaults for the keys that it does not have. A null stays.
Config with_defaults(const Config& config, const OrderedJson& defaults);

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

/// Replaces the gated MLP of some layers with experts of the width `inner`. `names` are an expert's gate, up and down.
void use_experts(Architecture& model, const Router& router, Index inner, const std::array<std::string, 3>& names,
                 const std::function<bool(Index)>& in_layer);

}  // namespace gptq
