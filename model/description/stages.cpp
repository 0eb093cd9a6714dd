// From a description of a model to its stages.

#include <fmt/format.h>

#include <numeric>
#include <ranges>

#include "model/description/architecture.h"

namespace gptq {
namespace {

/// Lists one stage's small tensors, in the order of its vectors.
class SmallTensors {
 public:
  /// Starts with those that every stage has.
  SmallTensors(const Architecture& model, Stage& stage)
      : norm_(model.norm), prefix_(model.prefix(stage.layer)), list_(stage.small_tensors) {
    add_norm(stage.norm, stage.inputs, kNormWeight, kNormBias);
    add(kChannelScales, "", {stage.inputs});
    for (const Linear& linear : stage.linears)
      add(kBias, prefix_ + linear.name + ".bias", {linear.outputs}).is_allowed = linear.bias;
  }

  SmallTensor& add(std::string_view part, std::string name, std::vector<Index> shape) {
    const Index first = list_.empty() ? 0 : list_.back().place.end;
    const Range place{first, first + std::ranges::fold_left(shape, Index{1}, std::multiplies())};
    return list_.emplace_back(part, std::move(name), std::move(shape), place);
  }

  void add_norm(const std::string& name, Index width, std::string_view weight, std::string_view bias = {}) {
    add(weight, name.empty() ? "" : prefix_ + name + ".weight", {width}).offset = norm_.weight_offset;
    if (!bias.empty())
      add(bias, name.empty() || norm_.kind != NormKind::layer ? "" : prefix_ + name + ".bias", {width});
  }

 private:
  Architecture::Norm norm_;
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
    const HeadLayout& heads = attention.heads;
    Stage qkv = opening(attention.modules, Then::attend, buffer_);
    qkv.result_width = heads.heads * heads.head_size;
    SmallTensors tensors(model_, qkv);
    if (!attention.query_norm.empty()) {
      tensors.add_norm(attention.query_norm, heads.head_size, kQueryNorm);
      tensors.add_norm(attention.key_norm, heads.head_size, kKeyNorm);
    }
    if (const auto& bias = attention.relative_bias)  // all layers use the first one's table
      tensors.add(kRelativeBias, model_.prefix(0) + bias->table + ".weight", {bias->buckets, heads.heads});
    return {qkv, closing(attention.modules, qkv)};
  }

  std::vector<Stage> operator()(const Mlp& mlp) const {
    const Stage up = opening_of(mlp, buffer_);
    return {up, closing(mlp.modules, up)};
  }

  std::vector<Stage> operator()(const Experts& experts) const {
    const Router& router = experts.router;
    std::vector all{opening({experts.each.modules.norm, {{router.name, router.experts}}}, Then::route, kFirstBranch)};
    all.front().result_width = model_.hidden;
    SmallTensors(model_, all.front());
    for (Index expert = 0; expert < router.experts; ++expert) {
      Mlp mlp = experts.each;
      const auto number = [&](Linear& linear) {
        linear.name.replace(linear.name.find("{}"), 2, std::to_string(expert));
      };
      std::ranges::for_each(mlp.modules.in, number);
      number(mlp.modules.out);
      Stage up = opening_of(mlp, kSecondBranch);
      up.after = Then::route;
      up.source = kFirstBranch;
      up.expert = expert;
      all.insert(all.end(), {up, closing(mlp.modules, up)});
    }
    return all;
  }

 private:
  [[nodiscard]] Stage opening(const Modules& modules, Then then, Buffer target) const {
    Stage stage{.layer = layer_, .branch = branch_, .inputs = model_.hidden, .then = then, .target = target};
    stage.norm = modules.norm;
    stage.linears = modules.in;
    return stage;
  }

  [[nodiscard]] Stage opening_of(const Mlp& mlp, Buffer target) const {
    Stage up = opening(mlp.modules, Then::activate, target);
    up.result_width = up.outputs() / (mlp.gated ? 2 : 1);
    SmallTensors(model_, up);
    return up;
  }

  [[nodiscard]] Stage closing(const Modules& modules, const Stage& opened) const {
    Stage stage{.layer = layer_,
                .branch = branch_,
                .inputs = opened.result_width,
                .linears = {modules.out},
                .after = opened.then,
                .then = Then::add_to_residual,
                .source = opened.target,
                .result_width = model_.hidden,
                .expert = opened.expert,
                .closing_norm = modules.closing_norm};
    SmallTensors tensors(model_, stage);
    if (!stage.closing_norm.empty()) tensors.add_norm(stage.closing_norm, model_.hidden, kClosingWeight, kClosingBias);
    return stage;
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
  for (auto [index, stage] : std::views::enumerate(all)) stage.index = index;
  return all;
}

Stage Architecture::head() const {
  Stage stage{.layer = layers, .norm = names.final_norm, .inputs = embedding_width()};
  if (output != Output::states) stage.linears = {gives_logits() ? Linear{names.head, vocabulary} : score_head};
  stage.result_width = stage.linears.empty() ? stage.inputs : stage.outputs();
  return with_small_tensors(*this, stage, input.projection_out);
}

std::vector<Stage> Architecture::embeddings() const {
  const auto table = [&](const std::string& name, Index rows, Index width) {
    return with_small_tensors(*this, {.layer = layers, .inputs = width, .linears = {{name, rows}}});
  };
  std::vector all{table(names.embedding, vocabulary, embedding_width())};
  if (!input.positions.empty()) all.push_back(table(input.positions, input.first_position + context, hidden));
  return all;
}

Stage Architecture::entry() const {
  return with_small_tensors(*this, {.layer = layers, .norm = input.norm, .inputs = hidden}, input.projection_in);
}

std::vector<std::span<const Stage>> group_by_expert(std::span<const Stage> layer) {
  const auto same_expert = [](const Stage& a, const Stage& b) { return a.is_expert() && a.expert == b.expert; };
  return layer | std::views::chunk_by(same_expert) | std::ranges::to<std::vector<std::span<const Stage>>>();
}

}  // namespace gptq
