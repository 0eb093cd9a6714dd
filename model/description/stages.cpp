// From a description of a model to its stages.

#include <fmt/format.h>

#include <array>
#include <ranges>

#include "model/description/architecture.h"

namespace gptq {
namespace {

/// Lists one stage's small tensors, in the order of its vectors.
class SmallTensors {
 public:
  /// Starts with those that every stage has, unless the stage lists some already.
  SmallTensors(const Architecture& model, Stage& stage)
      : model_(model), prefix_(model.prefix(stage.layer)), list_(stage.small_tensors) {
    if (!list_.empty()) return;
    add_norm(stage.norm, stage.inputs, kNormWeight, kNormBias);
    add(kChannelScales, "", {stage.inputs});
    for (const Linear& linear : stage.linears)
      add(kBias, linear.name + ".bias", {linear.outputs}).is_allowed = linear.bias;
  }

  /// `name` is relative to the layer, and empty for a part that stays zero.
  SmallTensor& add(std::string_view part, const std::string& name, std::vector<Index> shape) {
    const Index first = list_.empty() ? 0 : list_.back().place.end;
    const Range place{first, first + std::ranges::fold_left(shape, Index{1}, std::multiplies())};
    return list_.emplace_back(part, name.empty() ? "" : prefix_ + name, std::move(shape), place);
  }

  void add_norm(const std::string& name, Index width, std::string_view weight, std::string_view bias = {}) {
    add(weight, name.empty() ? "" : name + ".weight", {width}).offset = model_.norm.weight_offset;
    if (!bias.empty()) add(bias, name.empty() || model_.norm.kind != NormKind::layer ? "" : name + ".bias", {width});
  }

  /// What reading several residual streams takes.
  void add_stream_gates(const std::string& module) {
    if (module.empty()) return;
    const Index width = model_.streams * model_.hidden;
    add_norm(module + ".hc_norm", width, kStreamNorm);
    add(kStreamDown, module + ".input_mix_weight_down.weight", {model_.stream_gate_rank, width});
    add(kStreamUp, module + ".input_mix_weight_up.weight", {width, model_.stream_gate_rank});
  }

  /// What adding to several residual streams takes.
  void add_stream_shares(const std::string& module) {
    if (module.empty()) return;
    add_norm(module + ".hc_norm", model_.streams * model_.hidden, kStreamNorm);
    add(kStreamShares, module + ".block_inject_weight.weight", {model_.streams, model_.streams * model_.hidden});
  }

 private:
  const Architecture& model_;
  std::string prefix_;
  std::vector<SmallTensor>& list_;
};

/// Makes the stages of one branch.
class BranchStages {
 public:
  /// The branch's inner activations wait in `buffer`.
  BranchStages(const Architecture& model, Index layer, std::size_t branch, Buffer buffer)
      : model_(model), layer_(layer), branch_(branch), buffer_(buffer) {}

  std::vector<Stage> operator()(const Attention& attention) const {
    if (attention.latent) return latent_stages(attention, *attention.latent);
    const HeadLayout& heads = attention.heads;
    Stage qkv = opening(attention.modules, Then::attend, heads.heads * heads.head_size);
    qkv.updates_source = attention.keys == Keys::kept;
    SmallTensors tensors(model_, qkv);
    const auto span = [&](Index count) { return (attention.norms_span_heads ? count : 1) * heads.head_size; };
    if (!attention.query_norm.empty()) tensors.add_norm(attention.query_norm, span(heads.heads), kQueryNorm);
    if (!attention.key_norm.empty()) tensors.add_norm(attention.key_norm, span(heads.kv_heads), kKeyNorm);
    if (const auto& bias = attention.relative_bias)  // all layers use the first one's table
      tensors.add(kRelativeBias, "", {bias->buckets, heads.heads}).name = model_.prefix(0) + bias->table + ".weight";
    return {qkv, closing(attention.modules, qkv)};
  }

  std::vector<Stage> operator()(const Recurrent& mixer) const {
    const bool is_mamba = mixer.rule == Recurrent::Rule::mamba2;
    Stage in = opening(mixer.modules, Then::recur, mixer.value_width());
    SmallTensors tensors(model_, in);
    tensors.add(kConvolution, mixer.name + ".conv1d.weight", {mixer.convolved_width(), 1, mixer.taps});
    if (mixer.convolution_bias) tensors.add(kConvolutionBias, mixer.name + ".conv1d.bias", {mixer.convolved_width()});
    tensors.add(kConstants, mixer.name + ".A_log", {mixer.heads});
    tensors.add(kConstants, mixer.name + ".dt_bias", {mixer.heads});
    tensors.add(kConstants, is_mamba ? mixer.name + ".D" : "", {mixer.heads});
    tensors.add(kOutputNorm, mixer.name + ".norm.weight", {is_mamba ? mixer.value_width() : mixer.value_size});
    return {in, closing(mixer.modules, in)};
  }

  std::vector<Stage> operator()(const Mlp& mlp) const {
    const Stage up = opening(mlp.modules, Then::activate, inner_width(mlp));
    Stage down = closing(mlp.modules, up);
    if (mlp.joining) {
      SmallTensors tensors(model_, down);
      tensors.add_norm(mlp.joining->own_norm, model_.hidden, kOwnNorm);
      tensors.add_norm(mlp.joining->experts_norm, model_.hidden, kExpertsNorm);
    }
    return {up, down};
  }

  std::vector<Stage> operator()(const Experts& experts) const {
    std::vector all{routing(experts)};
    for (Index expert = 0; expert < experts.router.experts; ++expert) {
      Mlp mlp = experts.each;
      const auto number = [&](Linear& linear) {
        linear.name.replace(linear.name.find("{}"), 2, std::to_string(expert));
      };
      std::ranges::for_each(mlp.modules.in, number);
      number(mlp.modules.out);
      all.append_range(expert_stages(all.front(), mlp, expert, false));
    }
    if (const auto& bottleneck = experts.bottleneck)
      SmallTensors(model_, all.back())
          .add(kBottleneckOut, bottleneck->out + ".weight", {model_.hidden, experts.routed_width()});
    if (experts.shared) all.append_range(expert_stages(all.front(), *experts.shared, experts.router.experts, true));
    SmallTensors(model_, all.back()).add_stream_shares(experts.each.modules.hyper_connection);
    return all;
  }

 private:
  static Index inner_width(const Mlp& mlp) {
    return std::ranges::fold_left(mlp.modules.in | std::views::transform(&Linear::outputs), Index{0}, std::plus()) /
           (mlp.gated ? 2 : 1);
  }

  [[nodiscard]] Stage opening(const Modules& modules, Then then, Index result_width) const {
    Stage stage{.layer = layer_,
                .branch = branch_,
                .inputs = model_.hidden,
                .then = then,
                .target = buffer_,
                .source_width = model_.residual_width(),
                .result_width = result_width};
    stage.norm = modules.norm;
    stage.linears = modules.in;
    SmallTensors tensors(model_, stage);
    for (const Linear& linear : modules.float_in)
      tensors.add(kFloatWeights, linear.name + ".weight", {linear.outputs, stage.inputs});
    tensors.add_stream_gates(modules.hyper_connection);
    return stage;
  }

  /// A stage that reads `columns` of the rows that `before` has written to.
  [[nodiscard]] Stage following(const Stage& before, Range columns, const Linear& linear, Then then) const {
    return {.layer = layer_,
            .branch = branch_,
            .inputs = columns.size(),
            .linears = {linear},
            .after = before.then,
            .then = then,
            .source = before.target,
            .source_width = before.result_width,
            .first_input = columns.begin,
            .expert = before.expert,
            .is_shared = before.is_shared};
  }

  /// `inputs` is needed only where they are not all that `opened` leaves.
  [[nodiscard]] Stage closing(const Modules& modules, const Stage& opened, std::optional<Range> inputs = {}) const {
    Stage stage = following(opened, inputs.value_or(Range{0, opened.result_width}), modules.out, Then::add_to_residual);
    stage.result_width = model_.residual_width();
    stage.closing_norm = modules.closing_norm;
    SmallTensors tensors(model_, stage);
    if (!stage.closing_norm.empty()) tensors.add_norm(stage.closing_norm, model_.hidden, kClosingWeight, kClosingBias);
    tensors.add_stream_shares(modules.hyper_connection);
    return stage;
  }

  /// All the stages share rows that hold the first product, and then the queries, which the output replaces.
  [[nodiscard]] std::vector<Stage> latent_stages(const Attention& attention, const Latent& latent) const {
    const Index heads = attention.heads.heads;
    const Index query_width = heads * attention.heads.head_size;
    const Index first_kv = attention.modules.in.front().outputs;
    const Index first_free = first_kv + latent.kv_rank + latent.rotated;
    const Index width = first_free + (latent.query_rank > 0 ? query_width : heads * latent.value_size);
    std::vector all{opening(attention.modules, Then::pass_on, width)};
    const auto add = [&](const std::string& norm, Range inputs, const Linear& linear, Then then) {
      Stage stage = following(all.front(), inputs, linear, then);
      stage.norm = norm;
      stage.target = buffer_;
      stage.result_width = width;
      stage.first_result = first_free;
      const SmallTensors usual(model_, all.emplace_back(std::move(stage)));
    };
    if (latent.query_rank > 0) add(latent.query_norm, {0, first_kv}, {latent.query_linear, query_width}, Then::pass_on);
    add(latent.kv_norm, {first_kv, first_kv + latent.kv_rank}, {latent.kv_linear, attention.values_of(heads - 1).end},
        Then::attend);
    all.push_back(closing(attention.modules, all.back(), Range{first_free, first_free + heads * latent.value_size}));
    return all;
  }

  [[nodiscard]] Stage routing(const Experts& experts) const {
    const Router& router = experts.router;
    Modules modules = experts.each.modules;
    modules.in = {{router.name, router.experts}};
    if (!router.shared_gate.empty()) modules.in.push_back({router.shared_gate, 1});
    if (experts.bottleneck) modules.float_in = {experts.bottleneck->in};
    Stage stage = opening(modules, Then::route, model_.hidden + (experts.bottleneck ? experts.routed_width() : 0));
    stage.keeps_f32 = router.sigmoid;  // such routers are often published so
    SmallTensors tensors(model_, stage);
    if (!router.choice_bias.empty()) tensors.add(kChoiceBias, router.choice_bias, {router.experts});
    if (!router.expert_scales.empty()) tensors.add(kExpertScales, router.expert_scales, {router.experts});
    if (!router.own_norm.empty()) tensors.add(kRouterNorm, router.own_norm, {model_.hidden});
    return stage;
  }

  /// The router leaves its normed input, followed by that input as it is behind any bottleneck.
  [[nodiscard]] std::array<Stage, 2> expert_stages(const Stage& router, Mlp mlp, Index expert, bool is_shared) const {
    mlp.modules.hyper_connection.clear();  // it serves the mixture as a whole
    const bool is_narrowed = !is_shared && router.result_width > model_.hidden;
    const Range inputs = is_narrowed ? Range{model_.hidden, router.result_width} : Range{0, model_.hidden};
    Stage up = following(router, inputs, {}, Then::activate);
    up.norm = is_narrowed ? "" : mlp.modules.norm;
    up.linears = mlp.modules.in;
    up.result_width = inner_width(mlp);
    const SmallTensors usual(model_, up);
    up.target = kWithinExpert;
    up.expert = expert;
    up.is_shared = is_shared;
    return {up, closing(mlp.modules, up)};
  }

  const Architecture& model_;
  Index layer_;
  std::size_t branch_;
  Buffer buffer_;
};

/// For the stages before and after the layers. `projection` is the one that lies on their side, if the model has any.
Stage with_small_tensors(const Architecture& model, Stage stage, const std::string& projection = "") {
  SmallTensors tensors(model, stage);
  if (model.input.width > 0 && !projection.empty())
    tensors.add(kProjection, projection + ".weight", {stage.inputs, model.input.width * model.hidden / stage.inputs});
  return stage;
}

}  // namespace

std::vector<Stage> Architecture::stages(Index layer) const {
  const LayerKind& kind = kind_of(layer);
  const bool parallel = kind.residual == Residual::parallel;
  std::vector<Stage> all;
  for (const auto& [number, branch] : std::views::enumerate(kind.branches)) {
    const Buffer buffer = parallel && number > 0 ? kSecondBranch : kFirstBranch;
    all.append_range(std::visit(BranchStages(*this, layer, number, buffer), branch) | std::views::as_rvalue);
  }
  if (parallel) {
    // Both branches read the residual stream before either adds to it.
    std::ranges::stable_partition(all, [](const Stage& stage) { return stage.source == kResidual; });
    all[1].same_input_as_previous = all[1].norm == all[0].norm;
  }
  if (!kind.scale.empty()) SmallTensors(*this, all.back()).add(kLayerScale, kind.scale, {1}).place.end += hidden - 1;
  for (auto [index, stage] : std::views::enumerate(all)) stage.index = index;
  return all;
}

Stage Architecture::head() const {
  Stage stage{.layer = layers, .norm = names.final_norm, .inputs = embedding_width(), .source_width = residual_width()};
  if (output != Output::states) stage.linears = {gives_logits() ? Linear{names.head, vocabulary} : score_head};
  stage.result_width = stage.linears.empty() ? stage.inputs : stage.outputs();
  SmallTensors(*this, stage).add_stream_gates(names.final_hyper_connection);
  return with_small_tensors(*this, stage, input.projection_out);
}

std::vector<Stage> Architecture::embeddings() const {
  const auto table = [&](const std::string& name, Index rows, Index width) {
    return with_small_tensors(*this, {.layer = layers, .inputs = width, .linears = {{name, rows}}});
  };
  std::vector all{table(names.embedding, vocabulary, embedding_width())};
  if (!input.positions.empty()) all.push_back(table(input.positions, input.first_position + context, hidden));
  if (layer_inputs.width > 0) all.push_back(table(layer_inputs.table, vocabulary, layer_inputs.columns.size()));
  return all;
}

Stage Architecture::entry() const {
  Stage stage = with_small_tensors(*this, {.layer = layers, .norm = input.norm, .inputs = hidden}, input.projection_in);
  if (layer_inputs.width > 0) {
    SmallTensors tensors(*this, stage);
    tensors.add(kLayerInputProjection, layer_inputs.projection + ".weight", {layer_inputs.columns.size(), hidden});
    tensors.add_norm(layer_inputs.norm, layer_inputs.width, kLayerInputNorm);
  }
  return stage;
}

std::vector<std::span<const Stage>> group_by_expert(std::span<const Stage> layer) {
  const auto same_expert = [](const Stage& a, const Stage& b) { return a.is_expert() && a.expert == b.expert; };
  return layer | std::views::chunk_by(same_expert) | std::ranges::to<std::vector<std::span<const Stage>>>();
}

}  // namespace gptq
