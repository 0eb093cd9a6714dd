#include "coordinator/recipe/choices.h"

#include <cmath>

#include "coordinator/recipe/sparsities.h"
#include "kernels/core/error.h"
#include "storage/formats/packed_format.h"

namespace gptq {
namespace {

Grid usual_grid(const QuantizeOptions& options, const Architecture& model) {
  const Element element = element_for(options.scheme == "fp8");
  const InputGrid inputs =
      options.activations.empty()
          ? InputGrid{}
          : InputGrid{options.activation_bits.value_or(8), options.activations == "token", Offset::middle, element};
  // Integer products have no place for a scale that changes along a row.
  const int group_size =
      options.group_size.value_or(inputs.rounds() && options.bits == 8 ? kPerRow : default_group_size(model));
  // A sensitivity pass says most about the widths near the one that it tries.
  const int bits = options.target_bits ? std::min(4, static_cast<int>(*options.target_bits)) : options.bits;
  return {bits,    group_size, offset_for(options.asymmetric), grouping_for(options.act_order && group_size != kPerRow),
          element, inputs};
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
  if (options.equalize.value_or(options.recipe != "classic" && !grid.is_float()))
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
                           .kept_together = groups_fit_panels && !grid.is_desc_act() ? grid.group_size : 1};
    recipe.rounding = {.scales_wait = groups_fit_panels, .polishes = 2};
    recipe.equalization = {0.18};
    recipe.corrects_drift = true;
  } else if (options.recipe == "classic") {
    if (grid.group_size != kPerRow && !groups_fit_panels)
      throw InputError("--recipe classic needs a group size that divides {}, or -1", panel_width(0));
    recipe.conditioning = {.damping = 0.01F, .damps_by_mean = true, .act_order = options.act_order};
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

std::vector<SensitivityTo> sensitivities_needed(const QuantizeOptions& options) {
  std::vector<SensitivityTo> passes_left;
  if (options.sparsity > 0 && !options.two_of_four && !options.even_sparsity && options.recipe != "rtn")
    passes_left.push_back(SensitivityTo::sparsity);
  if (options.target_bits) passes_left.push_back(SensitivityTo::width);
  return passes_left;
}

QuantizeJob outline_job(const QuantizeOptions& options, const Architecture& model, DType stored) {
  const Grid usual = usual_grid(options, model);
  const RuledBits ruled = apply_module_rules(options, model);
  // A rotation evens the weights out, and pruning lives on their being uneven.
  QuantizationLayout layout{stored, {}, options.recipe == "best" && options.sparsity == 0 && Rotation::suits(model)};
  layout.grids.resize(model.layers);
  for (const Stage& stage : model.all_stages()) {
    const std::optional<int> bits = ruled[stage.layer][stage.index];
    std::optional<Grid>& place = layout.grids[stage.layer].emplace_back();
    if (stage.is_router() || bits == 0) continue;
    Grid& grid = place.emplace(usual);
    // Inputs that are never negative, as after a ReLU, would waste half of a symmetric grid. Servers'
    // kernels for experts have no other.
    const bool is_after_relu =
        stage.after == Then::activate && !stage.is_routed() && !model.mlp_of(stage).gated &&
        std::ranges::contains(std::array{Activation::relu, Activation::squared_relu}, model.mlp_of(stage).activation);
    grid.inputs.offset = offset_for(usual.inputs.rounds() && !usual.is_float() && is_after_relu);
    grid.bits = bits.value_or(usual.bits);
    check_grid(grid, stage, model);
    // Widths that fill whole words at 3 bits do so at any number of bits.
    if (options.target_bits && !bits) check_grid({3, usual.group_size}, stage, model);
  }
  if (options.two_of_four) {
    for (const QuantizationLayout::LayerGrids& layer : layout.grids)
      layout.sparsities.emplace_back(layer.size(), Sparsity{2, 4});
  } else if (options.sparsity > 0) {
    layout = share_sparsity(layout, model, {}, options.sparsity);
  }
  Recipe recipe = choose_recipe(options, usual);
  if (!model.is_causal()) recipe.sink_weight = 0;  // its first token is like any other
  return {model, layout, recipe};
}

Loading choose_format(const QuantizeOptions& options, const QuantizeJob& outline) {
  return Loading::choose(options.format, options.loader, outline.model, outline.layout,
                         options.target_bits.has_value());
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
