#include "coordinator/recipe/module_rules.h"

#include <ranges>
#include <set>

#include "coordinator/recipe/loaders.h"
#include "kernels/core/error.h"
#include "model/tokenizer/pattern.h"

namespace gptq {
namespace {

struct Rule {
  std::string option;
  Pattern pattern;
  int bits;  ///< Zero means that the module stays in floats.
};

Rule make_rule(const std::string& option, const std::string& pattern, int bits) {
  constexpr std::size_t kLongest = 1024;
  if (pattern.size() > kLongest) throw InputError("a pattern may have up to {} characters", kLongest);
  try {
    return {option, Pattern(pattern), bits};
  } catch (const InputError& error) {
    throw InputError("{} is not a regular expression: {}", option, error.what());
  }
}

std::vector<Rule> rules_of(const QuantizeOptions& options, const Architecture& model) {
  std::vector<Rule> rules;
  rules.reserve(options.skip.size() + options.overrides.size() + 1);
  for (const std::string& pattern : options.skip)
    rules.push_back(make_rule(fmt::format("--skip '{}'", pattern), pattern, 0));
  for (const std::string& text : options.overrides) {
    if (text.size() < 2 || text[text.size() - 2] != '=' || !std::string_view("2348").contains(text.back()))
      throw InputError("--override '{}' must end in =2, =3, =4 or =8", text);
    rules.push_back(
        make_rule(fmt::format("--override '{}'", text), text.substr(0, text.size() - 2), text.back() - '0'));
  }
  if (has_qkv_that_vllm_breaks(options, model) && is_target("vllm", options.loader))
    rules.push_back(make_rule("", "query_key_value", 0));
  return rules;
}

}  // namespace

// A stage gets the first rule that matches any of its linears.
RuledBits apply_module_rules(const QuantizeOptions& options, const Architecture& model) {
  const std::vector<Rule> rules = rules_of(options, model);
  std::set<const Rule*> used;
  RuledBits chosen(model.layers);
  for (auto [layer, of_layer] : std::views::enumerate(chosen)) {
    const std::string prefix = model.prefix(layer);
    const std::vector<Stage> stages = model.stages(layer);
    of_layer.resize(stages.size());
    for (const auto alike : stages | std::views::chunk_by(std::mem_fn(&Stage::goes_with))) {
      for (const Rule& rule : rules | std::views::reverse) {
        const auto matches = [&](const Linear& linear) { return rule.pattern.occurs_in(prefix + linear.name); };
        if (std::ranges::none_of(alike | std::views::transform(&Stage::linears) | std::views::join, matches)) continue;
        used.insert(&rule);
        for (const Stage& stage : alike) of_layer[stage.index] = rule.bits;
      }
    }
  }
  std::vector<std::string> in_floats = model.float_modules();
  in_floats.insert(in_floats.end(), {model.names.head, model.names.embedding});
  for (const Rule& rule : rules) {
    const auto is_skipped = [&](const std::string& module) { return rule.bits == 0 && rule.pattern.occurs_in(module); };
    if (!used.contains(&rule) && std::ranges::none_of(in_floats, is_skipped)) {
      throw InputError("{} matches no module. They have names such as {}{}.", rule.option, model.prefix(0),
                       model.stages(0).back().linears[0].name);
    }
  }
  return chosen;
}

bool has_qkv_that_vllm_breaks(const QuantizeOptions& options, const Architecture& model) {
  return model.model_type == "bloom" && options.activations != "token";
}

}  // namespace gptq
