#include "model/architecture.h"

#include "kernels/error.h"

namespace gptq {

Index Stage::outputs() const {
  return outputs_of(linears.back()).end;
}

bool Stage::has_bias() const {
  return std::ranges::any_of(linears, &Linear::bias);
}

Range Stage::outputs_of(const Linear& linear) const {
  Index first = 0;
  for (const Linear& other : linears) {
    if (other.name == linear.name) break;
    first += other.outputs;
  }
  return {first, first + linear.outputs};
}

std::vector<Stage> Architecture::stages() const {
  const auto opening = [&](const Branch& branch, Then then, Buffer target, Index width) {
    return Stage{.norm = branch.norm,
                 .inputs = hidden,
                 .linears = branch.in,
                 .then = then,
                 .target = target,
                 .result_width = width};
  };
  const auto closing = [&](const Branch& branch, const Stage& opened) {
    return Stage{.inputs = opened.result_width,
                 .linears = {branch.out},
                 .after = opened.then,
                 .then = Then::add_to_residual,
                 .source = opened.target,
                 .result_width = hidden};
  };
  const bool parallel = residual == Residual::parallel;
  const Stage qkv =
      opening(attention.modules, Then::attend, kFirstBranch, attention.heads.heads * attention.heads.head_size);
  Stage up = opening(mlp.modules, Then::activate, parallel ? kSecondBranch : kFirstBranch, mlp.modules.in[0].outputs);
  if (!parallel) return {qkv, closing(attention.modules, qkv), up, closing(mlp.modules, up)};

  // Both branches read the old residual, so both open before either adds to it.
  up.same_input_as_previous = up.norm == qkv.norm;
  return {qkv, up, closing(attention.modules, qkv), closing(mlp.modules, up)};
}

Stage Architecture::head() const {
  return {
      .norm = names.final_norm, .inputs = hidden, .linears = {{names.head, vocabulary}}, .result_width = vocabulary};
}

Stage Architecture::embedding() const {
  return {.inputs = hidden, .linears = {{names.embedding, vocabulary}}};
}

std::string Architecture::prefix(Index layer) const {
  return layer == layers ? "" : fmt::format("{}.{}.", names.layers, layer);
}

}  // namespace gptq
