#include "coordinator/recipe/loaders.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <ranges>
#include <set>

#include "kernels/core/error.h"
#include "storage/formats/packed_format.h"

namespace gptq {
namespace {

using Objection = Loading::Objection;
using enum Objection::Kind;

constexpr std::string_view kTransformers = "transformers";
constexpr std::string_view kVllm = "vLLM";
constexpr std::string_view kGptqModel = "GPTQModel";
// SGLang and TGI are known only from reading their sources.
constexpr std::string_view kSglang = "SGLang";
constexpr std::string_view kTgi = "TGI";

constexpr const char* kPlainFalconLinears = R"(import torch
from transformers.models.falcon import modeling_falcon

modeling_falcon.FalconLinear = torch.nn.Linear  # or else optimum passes them over
)";

/// Python that makes transformers' initialization safe for quantized modules. Merely turning it off would leave the
/// RoPE frequencies unset.
std::string plain_initialization(std::string_view family) {
  return fmt::format(R"(import transformers

# The family's own version expects float weights.
transformers.{}PreTrainedModel._init_weights = transformers.PreTrainedModel._init_weights
)",
                     family);
}

/// Python that has transformers stack single experts as it loads them.
std::string stacking_of_experts(std::string_view model_type) {
  return fmt::format(R"(from transformers import conversion_mapping
from transformers.core_model_loading import Concatenate, MergeModulelist, WeightConverter

# Quantized experts are stored one by one, and this family expects them stacked.
gate_up = ["experts.*.gate_proj.weight", "experts.*.up_proj.weight"]
stacking = [
    WeightConverter(gate_up, "experts.gate_up_proj", [MergeModulelist(), Concatenate(dim=1)]),
    WeightConverter("experts.*.down_proj.weight", "experts.down_proj", [MergeModulelist()]),
]
usual = conversion_mapping.get_checkpoint_conversion_mapping("{0}") or []
conversion_mapping.register_checkpoint_conversion_mapping("{0}", stacking + usual, overwrite=True)
)",
                     model_type);
}

/// What loaders care about in a model's grids.
struct Features {
  Grid usual;
  int narrowest = 8;
  bool has_three_bits = false;
  bool mixed = false;
  bool skips = false;
  bool skips_in_some_layers = false;
  bool quantizes_attention = false;
  std::set<std::optional<Grid>> of_experts;

  Features(const Architecture& model, const QuantizationLayout& layout) : usual(layout.usual_grid(model).value()) {
    std::map<std::string, bool> is_quantized_at_first;
    for (const Stage& stage : model.all_stages()) {
      if (stage.is_router()) continue;
      const std::optional<Grid> grid = layout.of(stage).grid;
      const int bits = grid.value_or(usual).bits;
      narrowest = std::min(narrowest, bits);
      has_three_bits |= bits == 3;
      mixed |= bits != usual.bits;
      skips |= !grid;
      skips_in_some_layers |=
          is_quantized_at_first.try_emplace(stage.linears.front().name, grid.has_value()).first->second !=
          grid.has_value();
      quantizes_attention |= grid && stage.then == Then::attend;
      if (stage.is_routed()) of_experts.insert(grid);
    }
  }

  [[nodiscard]] bool skips_experts() const { return of_experts.contains(std::nullopt); }
  [[nodiscard]] bool quantizes_experts() const { return std::ssize(of_experts) > (skips_experts() ? 1 : 0); }
};

/// Objections, each paired with whether it applies to the model at hand.
using Rules = std::vector<std::pair<bool, Objection>>;

Rules rules_of_gptq(const Architecture& model, const Features& has) {
  const auto is = [&](std::string_view type) { return model.model_type == type; };
  const bool odd_groups = !std::ranges::contains(std::array{kPerRow, 32, 64, 128}, has.usual.group_size);
  const bool one_scale_a_row = has.usual.bits == 4 && has.usual.group_size == kPerRow;
  Rules rules{{is("falcon"), {kTransformers, misreads, "Falcon as gptq", kPlainFalconLinears}},
              {is("gpt2"), {kTransformers, fails, "GPT-2", plain_initialization("GPT2")}},
              {is("t5"), {kTransformers, fails, "T5 as gptq"}},
              {has.quantizes_experts(), {kTransformers, misreads, "experts as gptq"}},
              {has.mixed, {kTransformers, fails, "mixed widths as gptq"}},
              {has.skips_in_some_layers, {kTransformers, misreads, "a module that only some layers skip, as gptq"}},
              {one_scale_a_row,
               {kTransformers, has.usual.has_zero_points() ? misreads : fails, "one scale a row as gptq, on a CPU"}},
              {is("phi3") || is("mixtral") || is("gemma3"), {kGptqModel, fails, "this architecture"}},
              {is("gpt_neox"), {kGptqModel, misreads, "this architecture"}},
              {has.usual.is_desc_act(), {kVllm, fails, "--act-order"}},
              {has.has_three_bits, {kTgi, fails, "3 bits"}},
              {has.mixed, {kTgi, fails, "mixed widths"}},
              {has.skips, {kTgi, fails, "skipped modules"}}};
  for (const auto loader : {kVllm, kSglang}) rules.push_back({has.narrowest < 4, {loader, fails, "fewer than 4 bits"}});
  for (const auto loader : {kVllm, kSglang, kGptqModel})
    rules.push_back({has.usual.has_zero_points(), {loader, fails, "--asym as gptq"}});
  for (const auto loader : {kVllm, kSglang, kTgi}) rules.push_back({odd_groups, {loader, fails, "this group size"}});
  return rules;
}

Rules rules_of_compressed_tensors(const Architecture& model, const QuantizationLayout& layout, const Features& has) {
  const bool is_unserved = layout.any_grid([](const Grid& grid) {
    const bool is_w8a8 = grid.bits == 8 && grid.group_size == kPerRow;
    const bool is_w4a8 = grid.bits == 4 && grid.inputs.per_token;
    return grid.inputs.rounds() &&
           (grid.inputs.bits != 8 || grid.has_zero_points() || grid.is_desc_act() || !(is_w8a8 || is_w4a8));
  });
  const bool has_w4a8 = layout.any_grid([](const Grid& grid) { return grid.inputs.rounds() && grid.bits == 4; });
  const bool has_bytes = has.usual.inputs.rounds();
  Rules rules{{model.model_type == "falcon", {kTransformers, fails, "Falcon", plain_initialization("Falcon")}},
              {model.is_encoder(), {kTransformers, fails, "T5", plain_initialization("T5")}},
              {model.stores_transposed, {kTransformers, has_bytes ? fails : misreads, "GPT-2 as compressed-tensors"}},
              {model.stores_transposed && has_bytes, {kVllm, fails, "GPT-2 with quantized activations"}},
              {has.quantizes_experts() && model.requires_stacked_experts(),
               {kTransformers, fails, "this family's experts", stacking_of_experts(model.model_type)}},
              {has.skips_experts(), {kTransformers, misreads, "experts in floats, as compressed-tensors"}},
              {has.of_experts.size() > 1, {kTransformers, misreads, "experts whose width differs by layer"}},
              {has.quantizes_experts() && (has.usual.has_zero_points() || (has_bytes && !has.usual.is_float())),
               {kTransformers, fails, "experts with --asym or with integer activations"}},
              {true, {kGptqModel, fails, "compressed-tensors"}},
              {has.usual.has_zero_points(), {kSglang, fails, "--asym"}}};
  for (const auto loader : {kTransformers, kVllm})
    rules.push_back({has.usual.is_desc_act(), {loader, fails, "--act-order"}});
  for (const auto loader : {kSglang, kTgi})
    rules.push_back({has_w4a8, {loader, fails, "4-bit weights with 8-bit activations"}});
  for (const auto loader : {kVllm, kSglang, kTgi}) {
    rules.push_back({is_unserved, {loader, fails, "these weights with these activations"}});
    rules.push_back({has.narrowest < 4, {loader, fails, "fewer than 4 bits"}});
  }
  return rules;
}

std::string auto_class(const Architecture& model) {
  if (model.is_encoder()) return "T5EncoderModel";
  if (model.gives_logits() && !model.names.towers.empty()) return "AutoModelForImageTextToText";
  if (model.output != Output::scores) return model.gives_logits() ? "AutoModelForCausalLM" : "AutoModel";
  return model.class_name.ends_with("ForTokenClassification") ? "AutoModelForTokenClassification"
                                                              : "AutoModelForSequenceClassification";
}

/// A loader's name as --loader spells it.
std::string in_lower_case(std::string_view name) {
  return {std::from_range,
          name | std::views::transform([](char letter) { return static_cast<char>(std::tolower(letter)); })};
}

}  // namespace

bool is_target(std::string_view loader, std::string_view chosen) {
  return chosen.empty() ? loader == "vllm" || loader == "transformers" : loader == chosen;
}

Loading::Loading(std::string format, const Architecture& model, const QuantizationLayout& layout, bool will_mix)
    : format_(std::move(format)) {
  if (!layout.usual_grid(model)) return;
  Features has(model, layout);
  has.mixed |= will_mix;
  Rules rules = format_ == "gptq" ? rules_of_gptq(model, has) : rules_of_compressed_tensors(model, layout, has);
  const bool rounds_by_token = has.usual.inputs.rounds() && has.usual.inputs.per_token;
  rules.push_back({model.model_type == "bloom" && has.quantizes_attention && !rounds_by_token,
                   {kVllm, fails, "BLOOM's query_key_value, unless it is in floats"}});
  for (const auto loader : {kVllm, kSglang, kTgi}) rules.push_back({model.is_encoder(), {loader, fails, "an encoder"}});
  for (const auto& [applies, objection] : rules) {
    if (applies) objections_.push_back(objection);
  }
}

Loading Loading::choose(const std::string& wanted, const std::string& chosen_loader, const Architecture& model,
                        const QuantizationLayout& layout, bool will_mix) {
  if (!wanted.empty()) format_named(wanted, layout);  // refuses what it has no place for
  std::vector<Loading> choices;
  for (const auto& format : all_formats()) {
    if (!layout.any_grid([&](const Grid& grid) { return !format->can_hold(grid); }))
      choices.emplace_back(format->name(), model, layout, will_mix);
  }
  const auto drawbacks = [&](const Loading& choice) {
    int lost = 0;  // a loader that a patch mends counts for half
    for (const auto loader : {kTransformers, kVllm, kGptqModel}) {
      const auto is_final = [&](const Objection& one) { return one.loader == loader && one.patch.empty(); };
      if (is_target(in_lower_case(loader), chosen_loader) && !choice.is_loaded_by(loader))
        lost += std::ranges::any_of(choice.objections_, is_final) ? 2 : 1;
    }
    return std::pair{!choice.suits(chosen_loader), lost};
  };
  const Loading& best = *std::ranges::min_element(choices, {}, drawbacks);
  const Loading& choice = wanted.empty() ? best : *std::ranges::find(choices, wanted, &Loading::format);
  const Objection* obstacle = choice.obstacle(chosen_loader);
  if (obstacle == nullptr) return choice;

  std::vector<std::string> ways;
  if (best.suits(chosen_loader)) ways.push_back("--format " + best.format());
  for (const auto loader : {kVllm, kTransformers, kGptqModel}) {
    const auto loads = [&](const Loading& one) {
      return (wanted.empty() || one.format() == wanted) && one.is_loaded_by(loader);
    };
    if (std::ranges::any_of(choices, loads)) ways.push_back("--loader " + in_lower_case(loader));
  }
  ways.emplace_back("--loader gptq-dist, for 'eval' and 'generate' alone");
  throw InputError("{} {} ({}). Give {}.", obstacle->loader,
                   obstacle->kind == misreads ? "may load this model and compute wrongly" : "cannot load this model",
                   obstacle->reason, fmt::join(ways, ", or "));
}

const Objection* Loading::obstacle(std::string_view chosen_loader) const {
  const auto found = std::ranges::find_if(objections_, [&](const Objection& one) {
    const bool is_hopeless = !chosen_loader.empty() && one.patch.empty();
    return is_target(in_lower_case(one.loader), chosen_loader) && (one.kind == misreads || is_hopeless);
  });
  return found == objections_.end() ? nullptr : &*found;
}

bool Loading::is_loaded_by(std::string_view loader) const {
  return !std::ranges::contains(objections_, loader, &Objection::loader);
}

std::vector<std::string> Loading::refusals() const {
  std::vector<std::string> texts;
  texts.reserve(objections_.size());
  for (const Objection& one : objections_) {
    texts.push_back(fmt::format("{}{}{} ({})", one.loader, one.kind == misreads ? ", which misreads it" : "",
                                one.patch.empty() ? "" : " without the model card's code", one.reason));
  }
  return texts;
}

void Loading::warn() const {
  if (objections_.empty()) return;
  const bool loses_none = is_loaded_by(kVllm) && is_loaded_by(kTransformers);
  spdlog::log(loses_none ? spdlog::level::info : spdlog::level::warn, "{} will not load in: {}",
              loses_none ? "It" : "it", fmt::join(refusals(), "; "));
}

OrderedJson Loading::outcomes() const {
  OrderedJson by_loader;
  for (const auto loader : {kTransformers, kVllm}) {
    const auto is_misreading = [&](const Objection& one) { return one.loader == loader && one.kind == misreads; };
    by_loader[in_lower_case(loader)] = is_loaded_by(loader)                              ? "loads"
                                       : std::ranges::any_of(objections_, is_misreading) ? "misreads"
                                                                                         : "fails";
  }
  return by_loader;
}

std::string Loading::instructions(const Architecture& model, bool needs_bf16) const {
  std::string text;
  if (is_loaded_by(kVllm))
    text = fmt::format("With vLLM:\n\n```\nvllm serve PATH{}\n```\n\n", needs_bf16 ? " --dtype bfloat16" : "");
  std::string patches;
  bool is_mended = true;
  for (const Objection& one : objections_) {
    if (one.loader != kTransformers) continue;
    is_mended = is_mended && !one.patch.empty();
    patches += fmt::format("{}\n", one.patch);
  }
  if (is_mended) {
    text += fmt::format(
        "With transformers, and {0}:\n\n```python\n{1}from transformers import {2}\n\n"
        "model = {2}.from_pretrained(\"PATH\", device_map=\"cuda\"{3})  # or on \"cpu\"\n```\n\n",
        format_ == "gptq" ? "optimum and gptqmodel" : "compressed-tensors", patches, auto_class(model),
        fmt::format("{}{}", needs_bf16 ? ", dtype=\"bfloat16\"" : "",
                    model.requires_stacked_experts() ? ", experts_implementation=\"grouped_mm\"" : ""));
  }
  return text.empty() ? "`gptq-dist eval PATH` reads it.\n\n" : text;
}

std::vector<Index> tensor_parallel_sizes(const Architecture& model, const QuantizationLayout& layout) {
  const Grid grid = layout.usual_grid(model).value_or(Grid{8, kPerRow});
  const std::vector<Stage> stages = model.distinct_stages();
  std::vector<Index> sizes;
  for (Index size = 1; size <= 16; ++size) {
    // A branch's first linears are split by outputs, which must fill whole words, and its last by whole groups of
    // inputs.
    const auto splits = [&](const Stage& stage) {
      const Index unit = grid.group_size == kPerRow ? 32 : grid.group_size;
      return stage.then != Then::add_to_residual || size == 1 ||
             (stage.inputs % (size * unit) == 0 && stage.inputs / size * grid.bits % 32 == 0);
    };
    const auto splits_heads = [&](const Attention& attention) {
      const HeadLayout& heads = attention.heads;
      return heads.heads % size == 0 && (heads.kv_heads % size == 0 || size % heads.kv_heads == 0);
    };
    const auto splits_states = [&](const Recurrent& mixer) { return mixer.key_heads % size == 0; };
    if (std::ranges::all_of(model.branches<Attention>(), splits_heads) &&
        std::ranges::all_of(model.branches<Recurrent>(), splits_states) && std::ranges::all_of(stages, splits))
      sizes.push_back(size);
  }
  return sizes;
}

}  // namespace gptq
