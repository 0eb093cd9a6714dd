#include "storage/tensors/tensor_names.h"

namespace gptq {
namespace {

/// What the files have in place of Names::base. Those of the base model alone have nothing.
std::string stored_base(const Architecture::Names& names, const TensorStore& store) {
  for (const std::string& base :
       std::initializer_list<std::string>{names.base, "", "model.", "model.language_model.", "language_model.model.",
                                          "language_model.", "model.language_model.model."}) {
    if (store.has(base + names.embedding.substr(names.base.size()) + ".weight")) return base;
  }
  return names.base;
}

}  // namespace

void tidy_names(const Architecture& model, TensorStore& store) {
  const Architecture::Names& names = model.names;
  const std::string base = stored_base(names, store);
  store.rename([&](std::string name) -> std::string {
    const auto ends = [&](const char* ending) { return name.ends_with(ending); };
    if (std::ranges::any_of(std::array{".inv_freq", ".masked_bias", ".attn.bias", ".attention.bias"}, ends)) return {};
    if ((name == "lm_head.weight" || ends("language_model.lm_head.weight")) && !model.is_encoder())
      return names.head + ".weight";
    if (name.starts_with(names.head + '.') || name.starts_with(model.score_head.name + '.')) return name;
    const std::string within_model = name.starts_with("model.") ? name.substr(std::string_view("model.").size()) : name;
    for (const std::string& tower : names.towers) {
      if (within_model.starts_with(tower + '.')) return names.towers_base + within_model;
    }
    if (!name.starts_with(base)) return name;
    name.replace(0, base.size(), names.base);
    for (const auto& [other, own] : names.aliases) {
      if (const auto place = name.find(other); place != std::string::npos) name.replace(place, other.size(), own);
    }
    return name;
  });
}

}  // namespace gptq
