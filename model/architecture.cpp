#include "model/architecture.h"

#include "kernels/error.h"

namespace gptq {
namespace {

Branch of_expert(Branch branch, Index expert) {
  const auto number = [&](Linear& linear) { linear.name.replace(linear.name.find("{}"), 2, std::to_string(expert)); };
  std::ranges::for_each(branch.in, number);
  number(branch.out);
  return branch;
}

}  // namespace

std::vector<Stage> Architecture::stages(Index layer) const {
  const auto opening = [&](const Branch& branch, Then then, Buffer target) {
    Stage stage{
        .layer = layer, .norm = branch.norm, .inputs = hidden, .linears = branch.in, .then = then, .target = target};
    stage.result_width = then == Then::attend ? attention.heads.heads * attention.heads.head_size
                                              : stage.outputs() / (mlp.gated ? 2 : 1);
    return stage;
  };
  const auto closing_of = [&](const Branch& branch, const Stage& opened) {
    Stage stage{.layer = layer,
                .inputs = opened.result_width,
                .linears = {branch.out},
                .after = opened.then,
                .then = Then::add_to_residual,
                .source = opened.target,
                .result_width = hidden,
                .expert = opened.expert,
                .closing_norm = branch.closing_norm};
    stage.extra_lengths[kClosingWeight] = stage.extra_lengths[kClosingBias] = branch.closing_norm.empty() ? 0 : hidden;
    return stage;
  };
  Stage qkv = opening(attention.modules, Then::attend, kFirstBranch);
  qkv.extra_lengths[kQueryNorm] = qkv.extra_lengths[kKeyNorm] =
      attention.query_norm.empty() ? 0 : attention.heads.head_size;
  qkv.extra_lengths[kRelativeBias] =
      attention.relative_bias ? attention.relative_bias->buckets * attention.heads.heads : 0;
  std::vector<Stage> all{qkv, closing_of(attention.modules, qkv)};

  if (mlp.mixture.experts > 0) {
    all.push_back(opening({mlp.modules.norm, {{mlp.mixture.router, mlp.mixture.experts}}}, Then::route, kFirstBranch));
    all.back().result_width = hidden;
    for (Index expert = 0; expert < mlp.mixture.experts; ++expert) {
      const Branch branch = of_expert(mlp.modules, expert);
      Stage up = opening(branch, Then::activate, kSecondBranch);
      up.after = Then::route;
      up.source = kFirstBranch;
      up.expert = expert;
      all.insert(all.end(), {up, closing_of(branch, up)});
    }
    return all;
  }
  // In parallel, both branches read the old residual, so both open before either adds to it.
  const bool parallel = residual == Residual::parallel;
  Stage up = opening(mlp.modules, Then::activate, parallel ? kSecondBranch : kFirstBranch);
  up.same_input_as_previous = parallel && up.norm == qkv.norm;
  all.insert(parallel ? all.begin() + 1 : all.end(), up);
  all.push_back(closing_of(mlp.modules, up));
  return all;
}

Stage Architecture::head() const {
  Stage stage{.layer = layers, .norm = names.final_norm, .inputs = embedding_width()};
  if (output != Output::states) stage.linears = {gives_logits() ? Linear{names.head, vocabulary} : score_head};
  stage.result_width = stage.linears.empty() ? stage.inputs : stage.outputs();
  stage.extra_lengths[kProjection] = input.width * hidden;
  return stage;
}

std::vector<Stage> Architecture::embeddings() const {
  std::vector<Stage> all{{.layer = layers, .inputs = embedding_width(), .linears = {{names.embedding, vocabulary}}}};
  if (!input.positions.empty())
    all.push_back({.layer = layers, .inputs = hidden, .linears = {{input.positions, input.first_position + context}}});
  return all;
}

Stage Architecture::entry() const {
  Stage stage{.layer = layers, .norm = input.norm, .inputs = hidden};
  stage.extra_lengths[kProjection] = input.width * hidden;
  return stage;
}

std::string Architecture::prefix(Index layer) const {
  return layer == layers ? "" : fmt::format("{}.{}.", names.layers, layer);
}

std::vector<NamedVector> Architecture::vectors_of(const Stage& stage) const {
  const std::string start = prefix(stage.layer);
  std::vector<NamedVector> all;
  const auto add_norm = [&](const std::string& name, VectorPart weight, std::optional<VectorPart> bias) {
    const Range place = stage.part(weight);
    if (name.empty() || place.size() == 0) return;
    all.push_back({start + name + ".weight", {place.size()}, place, norm.weight_offset});
    if (bias && norm.kind == NormKind::layer)
      all.push_back({start + name + ".bias", {place.size()}, stage.part(*bias)});
  };
  add_norm(stage.norm, kNormWeight, kNormBias);
  add_norm(stage.closing_norm, kClosingWeight, kClosingBias);
  add_norm(attention.query_norm, kQueryNorm, {});
  add_norm(attention.key_norm, kKeyNorm, {});
  for (const Linear& linear : stage.linears) {
    const Index first = stage.part(kBias).begin + stage.outputs_of(linear).begin;
    all.push_back(
        {start + linear.name + ".bias", {linear.outputs}, {first, first + linear.outputs}, 0, true, linear.bias});
  }
  if (const auto& bias = attention.relative_bias; bias && stage.then == Then::attend)
    all.push_back(
        {prefix(0) + bias->table + ".weight", {bias->buckets, attention.heads.heads}, stage.part(kRelativeBias)});
  if (const Index count = stage.part(kProjection).size(); count > 0) {
    const std::string& name = stage.result_width == 0 ? input.projection_in : input.projection_out;
    all.push_back({name + ".weight", {stage.inputs, count / stage.inputs}, stage.part(kProjection)});
  }
  return all;
}

}  // namespace gptq
