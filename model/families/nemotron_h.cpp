// Each layer is one branch: Mamba-2, attention without positions, an MLP or experts.

#include <map>

#include "model/families/families.h"

namespace gptq {
namespace {

constexpr std::string_view kLetters = "M*-E";

/// One of kLetters for each layer.
std::string read_pattern(const Config& config) {
  static const std::map<std::string, char> letters{{"linear_attention", 'M'}, {"mamba", 'M'}, {"full_attention", '*'},
                                                   {"attention", '*'},        {"mlp", '-'},   {"moe", 'E'}};
  const char* key = config.has("layer_types") ? "layer_types" : "layers_block_type";
  std::string pattern = config.has(key) ? "" : config.text("hybrid_override_pattern");
  for (const std::string& type :
       read_layer_types(config, key, std::ssize(config.values().value(key, OrderedJson())),
                        {"linear_attention", "mamba", "full_attention", "attention", "mlp", "moe"}))
    pattern += letters.at(type);
  if (pattern.empty() || pattern.find_first_not_of(kLetters) != std::string::npos)
    config.refuse("hybrid_override_pattern", "but must have M, *, - or E for each layer");
  return pattern;
}

Recurrent read_mamba2(const Config& config, Index hidden) {
  config.refuse_unless("mamba_hidden_act", "silu");
  if (const OrderedJson limits = config.values().value("time_step_limit", OrderedJson());
      !limits.is_null() && !(limits.is_array() && limits.size() == 2 && limits[0] == 0 && !limits[1].is_number()))
    config.refuse("time_step_limit", "but only a range from 0 to infinity is implemented");
  Recurrent mixer;
  mixer.rule = Recurrent::Rule::mamba2;
  mixer.name = "mixer";
  mixer.key_heads = config.size("mamba_n_groups", config.size("n_groups", 8));
  mixer.heads = config.size("mamba_num_heads", 128);
  mixer.key_size = config.size("ssm_state_size", 128);
  mixer.value_size = config.size("mamba_head_dim", 64);
  mixer.taps = config.size("mamba_d_conv", config.size("conv_kernel", 4));
  mixer.convolution_bias = config.flag("mamba_conv_bias", config.flag("use_conv_bias", true));
  const bool bias = config.flag("use_bias", false);
  mixer.modules.norm = "norm";
  mixer.modules.in = {{"mixer.in_proj", mixer.value_width() + mixer.convolved_width() + mixer.heads, bias}};
  mixer.modules.out = {"mixer.out_proj", hidden, bias};
  return mixer;
}

Experts read_experts(const Config& config, Architecture& model) {
  config.refuse_unless("mlp_bias", false);
  const MlpNames names{"up_proj", "down_proj"};
  const Router router = read_sigmoid_router(with_defaults(config, {{"num_experts_per_tok", 2}}), "mixer.gate");
  Experts experts = experts_like_mlp(model, router, "mixer.experts", config.size("moe_intermediate_size"), names);
  experts.shared =
      resized(experts.each, "mixer.shared_experts", config.size("moe_shared_expert_intermediate_size"), names);
  experts.router.shared_share = 1;
  if (const Index width = config.count("moe_latent_size", 0); width > 0) {
    experts.bottleneck.emplace(Linear{"mixer.fc1_latent_proj", width}, "mixer.fc2_latent_proj");
    experts.each.modules.out.outputs = width;
    experts.sum_columns = model.carry(width);
  }
  return experts;
}

}  // namespace

Architecture describe_nemotron_h(const Config& config) {
  const std::string pattern = read_pattern(config);
  OrderedJson values = with_defaults(without_rope(config),
                                     {{"head_dim", 128}, {"num_key_value_heads", 8}, {"max_position_embeddings", 4096}})
                           .values();
  values.update({{"num_hidden_layers", pattern.size()},
                 {"rms_norm_eps", config.positive("layer_norm_epsilon", 1e-5)},
                 {"hidden_act", config.text("mlp_hidden_act", "relu2")}});
  Architecture model = describe_llama({values, config.source()});
  model.names.base = "backbone.";
  model.names.embedding = "backbone.embeddings";
  model.names.layers = "backbone.layers";
  model.names.final_norm = "backbone.norm_f";

  Attention& attention = only<Attention>(model);
  attention.rotary.reset();
  Mlp& mlp = only<Mlp>(model);
  mlp.gated = false;
  mlp.modules.in.erase(mlp.modules.in.begin());
  for (Modules* modules : {&attention.modules, &mlp.modules}) {
    const auto rename = [](Linear& linear) { linear.name.replace(0, linear.name.find('.'), "mixer"); };
    modules->norm = "norm";
    std::ranges::for_each(modules->in, rename);
    rename(modules->out);
  }
  std::map<char, Branch> branches{{'*', attention}, {'-', mlp}};
  if (pattern.contains('M')) branches['M'] = read_mamba2(config, model.hidden);
  if (pattern.contains('E')) branches['E'] = read_experts(config, model);
  for (const auto& [letter, branch] : branches)
    model.change_layers([&](Index layer) { return pattern[layer] == letter; },
                        [&](LayerKind& kind) { kind.branches = {branch}; });
  return model;
}

}  // namespace gptq
