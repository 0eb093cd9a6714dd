#include "coordinator/loaders.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

namespace gptq {
namespace {

/// Through which transformers loads the gptq format.
bool is_lacking_in_optimum(const Architecture& model) {
  return model.model_type == "falcon" || model.model_type == "gpt2" || model.model_type == "t5";
}

bool is_lacking_in_gptqmodel(const Architecture& model) {
  return model.model_type == "phi3" || model.model_type == "mixtral" || model.model_type == "gpt_neox";
}

std::vector<std::string> refusals_of_gptq(const Architecture& model, const ModelForm& form) {
  const Grid usual = form.usual_grid(model).value();
  const std::vector<Stage> stages = model.stages();
  bool mixed = false;
  bool skips = false;
  bool uneven = false;
  int narrowest = 8;
  bool has_three = false;
  for (const ModelForm::LayerGrids& layer : form.grids) {
    for (std::size_t i = 0; i < layer.size(); ++i) {
      const Grid grid = layer[i].value_or(usual);
      mixed |= grid != usual;
      skips |= !layer[i] && !stages[i].is_router();
      uneven |= !layer[i] && form.ever_quantizes(i);
      narrowest = std::min(narrowest, grid.bits);
      has_three |= grid.bits == 3;
    }
  }
  const bool odd_groups = !std::ranges::contains(std::array{kPerRow, 32, 64, 128}, usual.group_size);
  std::vector<std::string> found;
  for (const auto& [applies, text] : std::initializer_list<std::pair<bool, const char*>>{
           {is_lacking_in_optimum(model), "transformers (this architecture)"},
           {model.mlp.mixture.experts > 0, "transformers, which misreads it (experts)"},
           {is_lacking_in_gptqmodel(model), "GPTQModel's own loader (this architecture)"},
           {narrowest < 4, "recent vLLM and SGLang (fewer than 4 bits)"},
           {has_three, "TGI (3 bits)"},
           {usual.asymmetric, "recent vLLM, SGLang and GPTQModel's own loader (--asym)"},
           {usual.asymmetric && usual.bits == 4 && usual.group_size == kPerRow,
            "transformers on a CPU, which misreads it (--asym with one scale a row)"},
           {usual.shuffled, "recent vLLM (--act-order)"},
           {odd_groups, "recent vLLM, SGLang and TGI (this group size)"},
           {mixed, "transformers and TGI (mixed widths)"},
           {uneven, "transformers (a module that only some layers skip)"},
           {skips, "TGI (skipped modules)"}}) {
    if (applies) found.emplace_back(text);
  }
  return found;
}

std::vector<std::string> servers_that_refuse(const ModelForm& form) {
  const auto is_unserved = [](const Grid& grid) {
    const bool is_w8a8 = grid.bits == 8 && grid.group_size == kPerRow;
    const bool is_w4a8 = grid.bits == 4 && grid.inputs.per_token;
    return grid.inputs.rounds() && (grid.inputs.bits != 8 || grid.asymmetric || grid.shuffled || !(is_w8a8 || is_w4a8));
  };
  if (form.any_grid(is_unserved)) return {"vLLM, SGLang and TGI (no server runs these weights with these activations)"};
  if (form.any_grid([](const Grid& grid) { return grid.inputs.rounds() && grid.bits == 4; }))
    return {"SGLang, TGI, and vLLM but on Arm CPUs (4-bit weights with 8-bit activations)"};
  if (form.any_grid([](const Grid& grid) { return grid.bits < 4; }))
    return {"vLLM, SGLang and TGI (fewer than 4 bits)"};
  return {};
}

std::vector<std::string> refusals_of_compressed_tensors(const Architecture& model, const ModelForm& form) {
  const Grid usual = form.usual_grid(model).value();
  std::vector<std::string> found = servers_that_refuse(form);
  found.emplace_back("GPTQModel (compressed-tensors)");
  if (model.stores_transposed) found.emplace_back("transformers, which misreads it (GPT-2 as compressed-tensors)");
  if (model.model_type == "mixtral") found.emplace_back("transformers (this architecture)");
  if (usual.asymmetric) found.emplace_back("SGLang (--asym)");
  if (usual.shuffled) found.emplace_back("recent transformers and vLLM (--act-order)");
  return found;
}

}  // namespace

std::vector<std::string> loaders_that_refuse(const std::string& format, const Architecture& model,
                                             const ModelForm& form) {
  if (!form.usual_grid(model)) return {};
  return format == "gptq" ? refusals_of_gptq(model, form) : refusals_of_compressed_tensors(model, form);
}

void warn_of_loaders(const std::string& format, const Architecture& model, const ModelForm& form) {
  const std::vector<std::string> loaders = loaders_that_refuse(format, model, form);
  if (!loaders.empty()) spdlog::warn("it will not load in: {}", fmt::join(loaders, "; "));
}

std::string loading_code(const std::string& format, const Architecture& model) {
  if (model.is_encoder()) {
    return R"(from transformers import T5EncoderModel, T5PreTrainedModel  # needs compressed-tensors, and the model in that format

T5PreTrainedModel._init_weights = lambda self, module: None  # it expects float weights
encoder = T5EncoderModel.from_pretrained("PATH"))";
  }
  const bool fails_in_transformers = is_lacking_in_optimum(model) || model.mlp.mixture.experts > 0;
  if (format == "gptq" && fails_in_transformers && !is_lacking_in_gptqmodel(model))
    return "from gptqmodel import GPTQModel\n\nmodel = GPTQModel.load(\"PATH\")";
  return fmt::format(R"(from transformers import AutoModelForCausalLM  # needs {}

model = AutoModelForCausalLM.from_pretrained("PATH", device_map="cuda")  # or "cpu")",
                     format == "gptq" ? "optimum and gptqmodel" : "compressed-tensors");
}

std::vector<Index> tensor_parallel_sizes(const Architecture& model, const ModelForm& form) {
  const Grid grid = form.usual_grid(model).value_or(Grid{8, kPerRow});
  const HeadLayout& heads = model.attention.heads;
  std::vector<Index> sizes;
  for (Index size = 1; size <= 16; ++size) {
    // A branch's first linears are split by outputs, which must fill whole words, and its last by whole groups of
    // inputs.
    const auto splits = [&](const Stage& stage) {
      const Index unit = grid.group_size == kPerRow ? 32 : grid.group_size;
      return stage.then != Then::add_to_residual || size == 1 ||
             (stage.inputs % (size * unit) == 0 && stage.inputs / size * grid.bits % 32 == 0);
    };
    const bool heads_split = heads.heads % size == 0 && (heads.kv_heads % size == 0 || size % heads.kv_heads == 0);
    if (heads_split && std::ranges::all_of(model.stages(), splits)) sizes.push_back(size);
  }
  return sizes;
}

}  // namespace gptq
