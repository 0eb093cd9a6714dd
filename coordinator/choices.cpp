#include "coordinator/choices.h"

#include <cmath>
#include <ranges>
#include <set>

#include "coordinator/sparsities.h"
#include "kernels/error.h"
#include "model/tokenizer/pattern.h"
#include "storage/weights/packed_format.h"

namespace gptq {
namespace {

/// Bits, or none to leave a stage in floats.
struct Rule {
  std::string option;
  Pattern pattern;
  std::optional<int> bits;
};

Rule make_rule(const std::string& option, const std::string& pattern, std::optional<int> bits) {
  constexpr std::size_t kLongest = 1024;
  if (pattern.size() > kLongest) throw InputError("a pattern may have up to {} characters", kLongest);
  try {
    return {option, Pattern(pattern), bits};
  } catch (const InputError& error) {
    throw InputError("{} is not a regular expression: {}", option, error.what());
  }
}

/// vLLM reorders the rows of every tensor of BLOOM's query_key_value, which only whole rows of bytes survive.
bool has_qkv_that_vllm_breaks(const QuantizeOptions& options, const Architecture& model) {
  return model.model_type == "bloom" && options.activations != "token";
}

std::vector<Rule> rules_of(const QuantizeOptions& options, const Architecture& model) {
  std::vector<Rule> rules;
  rules.reserve(options.skip.size() + options.overrides.size() + 1);
  for (const std::string& pattern : options.skip)
    rules.push_back(make_rule(fmt::format("--skip '{}'", pattern), pattern, {}));
  for (const std::string& text : options.overrides) {
    if (text.size() < 2 || text[text.size() - 2] != '=' || !std::string_view("2348").contains(text.back()))
      throw InputError("--override '{}' must end in =2, =3, =4 or =8", text);
    rules.push_back(
        make_rule(fmt::format("--override '{}'", text), text.substr(0, text.size() - 2), text.back() - '0'));
  }
  if (has_qkv_that_vllm_breaks(options, model) && is_target("vllm", options.loader))
    rules.push_back(make_rule("", "query_key_value", {}));
  return rules;
}

/// By layer and stage, the first rule that matches any of its linears, or null.
std::vector<std::vector<const Rule*>> match_rules(const std::vector<Rule>& rules, const Architecture& model) {
  std::set<const Rule*> used;
  std::vector<std::vector<const Rule*>> chosen(model.layers);
  for (auto [layer, of_layer] : std::views::enumerate(chosen)) {
    const std::string prefix = model.prefix(layer);
    const std::vector<Stage> stages = model.stages(layer);
    of_layer.resize(stages.size());
    // Servers stack a layer's experts, so a rule for one holds for all.
    for (const auto alike :
         stages | std::views::chunk_by([](const Stage& a, const Stage& b) { return a.is_expert() && b.is_expert(); })) {
      for (const Rule& rule : rules | std::views::reverse) {
        const auto matches = [&](const Linear& linear) { return rule.pattern.occurs_in(prefix + linear.name); };
        if (std::ranges::none_of(alike | std::views::transform(&Stage::linears) | std::views::join, matches)) continue;
        used.insert(&rule);
        for (const Stage& stage : alike) of_layer[stage.index] = &rule;
      }
    }
  }
  for (const Rule& rule : rules) {
    const bool skips_an_end =
        !rule.bits && (rule.pattern.occurs_in(model.names.head) || rule.pattern.occurs_in(model.names.embedding));
    if (!used.contains(&rule) && !skips_an_end) {
      throw InputError("{} matches no module. They have names such as {}{}.", rule.option, model.prefix(0),
                       model.stages(0).back().linears[0].name);
    }
  }
  return chosen;
}

Grid usual_grid(const QuantizeOptions& options, const Architecture& model) {
  const bool floating = options.scheme == "fp8";
  const InputGrid inputs = options.activations.empty() ? InputGrid{}
                                                       : InputGrid{options.activation_bits.value_or(8),
                                                                   options.activations == "token", false, floating};
  // Integer products have no place for a scale that changes along a row.
  const int group_size =
      options.group_size.value_or(inputs.rounds() && options.bits == 8 ? kPerRow : default_group_size(model));
  // A survey says most about the widths near the one that it tries.
  const int bits = options.target_bits ? std::min(4, static_cast<int>(*options.target_bits)) : options.bits;
  return {bits, group_size, options.asymmetric, options.act_order && group_size != kPerRow, floating, inputs};
}

/// The figures were measured: see docs/schemes.md.
void add_inputs(Recipe& recipe, const QuantizeOptions& options, Grid grid) {
  if (!recipe.calibrates && grid.inputs.is_stored())
    throw InputError("--activations tensor needs calibration, which --recipe rtn does without");
  if (!recipe.calibrates) return;
  recipe.inputs = grid.inputs;
  // With 8 bits and a scale for each token the error is plain noise, which no fit explains.
  recipe.refits = options.refit.value_or(grid.inputs.is_stored() || grid.inputs.bits < 8);
  // Floats have the range for outliers.
  if (options.equalize.value_or(options.recipe != "classic" && !grid.floating))
    recipe.equalization = {grid.bits > 4 || grid.inputs.bits == 4 ? 0.25 : 0.18, 64};
}

void keep_fours_together(Recipe& recipe, Grid grid) {
  if (grid.group_size != kPerRow && grid.group_size % 4 != 0)
    throw InputError("--sparsity 2:4 needs a group size that 4 divides");
  if (recipe.conditioning.kept_together > 1) recipe.rounding.scales_wait = false;
  recipe.conditioning.kept_together = 4;
}

// The figures were measured: see docs/recipes.md.
Recipe choose_recipe(const QuantizeOptions& options, Grid grid) {
  const bool groups_fit_panels = grid.group_size > 0 && panel_width(0) % grid.group_size == 0;
  Recipe recipe{.equalization = {options.equalize == true ? 0.125 : 0}};
  if (options.recipe == "best") {
    // Rotated inputs are all about as heavy, so they lose nothing by being rounded group by group.
    recipe.conditioning = {.damping = 0.03F,
                           .kept_together = groups_fit_panels && !grid.shuffled ? grid.group_size : 1};
    recipe.rounding = {.scales_wait = groups_fit_panels, .polishes = 2};
    recipe.equalization = {0.18};
    recipe.follows = true;
  } else if (options.recipe == "classic") {
    if (grid.group_size != kPerRow && !groups_fit_panels)
      throw InputError("--recipe classic needs a group size that divides {}, or -1", panel_width(0));
    recipe.conditioning = {.damping = 0.01F, .damps_by_mean = true, .heaviest_first = options.act_order};
    recipe.rounding = {ScaleAim::exact_range, groups_fit_panels};
    recipe.sink_weight = 0;
    recipe.precision = Precision::tf32;
  } else if (options.recipe == "rtn") {
    for (const auto& [given, name] : {std::pair{options.act_order, "--act-order"},
                                      {options.damping.has_value(), "--damp"},
                                      {options.equalize == true, "--equalize"},
                                      {options.refit == true, "--refit"},
                                      {options.target_bits.has_value(), "--target-bits"}}) {
      if (given) throw InputError("{} needs calibration, which --recipe rtn does without", name);
    }
    recipe = {.calibrates = false, .rounding = {ScaleAim::full_range}};
  }
  if (grid.inputs.rounds()) add_inputs(recipe, options, grid);
  if (options.two_of_four) keep_fours_together(recipe, grid);
  if (options.equalize == false) recipe.equalization = {};
  if (options.damping) recipe.conditioning.damping = static_cast<float>(*options.damping);
  return recipe;
}

}  // namespace

QuantizeOptions spelled_out(QuantizeOptions options) {
  if (!options.scheme.empty()) options.bits = options.scheme == "w4a8" ? 4 : 8;
  if (!options.scheme.empty() && options.activations.empty()) options.activations = "token";
  if (options.activations.empty() && (options.activation_bits || options.refit))
    throw InputError("{} needs --activations", options.refit ? "refitting" : "--activation-bits");
  if (options.even_sparsity && options.sparsity == 0) throw InputError("--even-sparsity needs --sparsity");
  return options;
}

std::vector<Surveyed> surveys_of(const QuantizeOptions& options) {
  std::vector<Surveyed> surveys;
  if (options.sparsity > 0 && !options.two_of_four && !options.even_sparsity && options.recipe != "rtn")
    surveys.push_back(Surveyed::sparsity);
  if (options.target_bits) surveys.push_back(Surveyed::width);
  return surveys;
}

QuantizeJob outline_job(const QuantizeOptions& options, const Architecture& model, DType stored) {
  const Grid usual = usual_grid(options, model);
  const std::vector<Rule> rules = rules_of(options, model);
  const auto chosen = match_rules(rules, model);
  // A rotation evens the weights out, and pruning lives on their being uneven.
  ModelForm form{stored, {}, options.recipe == "best" && options.sparsity == 0 && Rotation::suits(model)};
  form.grids.resize(model.layers);
  for (const Stage& stage : model.all_stages()) {
    const Rule* rule = chosen[stage.layer][stage.index];
    std::optional<Grid>& place = form.grids[stage.layer].emplace_back();
    if (stage.is_router() || (rule != nullptr && !rule->bits)) continue;
    Grid& grid = place.emplace(usual);
    // What is never negative has no use for a sign.
    const bool is_after_relu = stage.after == Then::activate && !model.mlp_of(stage).gated &&
                               model.mlp_of(stage).activation == Activation::relu;
    grid.inputs.asymmetric = usual.inputs.rounds() && !usual.floating && is_after_relu;
    if (rule != nullptr) grid.bits = rule->bits.value();
    check_grid(grid, stage, model);
    // Widths that fill whole words at 3 bits do so at any number of bits.
    if (options.target_bits && rule == nullptr) check_grid({3, usual.group_size}, stage, model);
  }
  if (options.two_of_four) {
    for (const ModelForm::LayerGrids& layer : form.grids) form.sparsities.emplace_back(layer.size(), Sparsity{2, 4});
  } else if (options.sparsity > 0) {
    form = share_sparsity(form, model, {}, options.sparsity);
  }
  Recipe recipe = choose_recipe(options, usual);
  if (model.is_encoder()) recipe.sink_weight = 0;  // its first token is like any other
  return {model, form, recipe};
}

Loading choose_format(const QuantizeOptions& options, const QuantizeJob& outline) {
  return Loading::choose(options.format, options.loader, outline.model, outline.form, options.target_bits.has_value());
}

std::vector<std::vector<bool>> settled_stages(const QuantizeOptions& options, const Architecture& model) {
  const std::vector<Rule> rules = rules_of(options, model);
  return std::ranges::to<std::vector<std::vector<bool>>>(match_rules(rules, model));
}

OrderedJson deciding_options(const QuantizeOptions& options, const Architecture& model) {
  OrderedJson settings{{"--recipe", options.recipe}, {"--group-size", usual_grid(options, model).group_size}};
  if (options.target_bits) settings["--target-bits"] = *options.target_bits;
  if (!options.target_bits) settings["--bits"] = options.bits;
  if (options.asymmetric) settings["--asym"] = true;
  if (options.act_order) settings["--act-order"] = true;
  if (options.equalize == true && options.recipe != "best") settings["--equalize"] = true;
  if (options.equalize == false) settings["--no-equalize"] = true;
  if (options.scheme == "fp8") {
    settings["--scheme"] = options.scheme;
    settings.erase("--bits");
  }
  if (!options.activations.empty()) settings["--activations"] = options.activations;
  if (options.activation_bits.value_or(8) != 8) settings["--activation-bits"] = options.activation_bits.value();
  if (options.refit) settings[*options.refit ? "--refit" : "--no-refit"] = true;
  if (options.sparsity > 0)
    settings["--sparsity"] = options.two_of_four ? OrderedJson("2:4") : OrderedJson(options.sparsity);
  if (options.even_sparsity) settings["--even-sparsity"] = true;
  if (options.damping) settings["--damp"] = *options.damping;
  if (!options.skip.empty()) settings["--skip"] = options.skip;
  if (!options.overrides.empty()) settings["--override"] = options.overrides;
  if (has_qkv_that_vllm_breaks(options, model) && !is_target("vllm", options.loader))
    settings["--loader"] = options.loader;
  return settings;
}

}  // namespace gptq
