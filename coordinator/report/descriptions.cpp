#include "coordinator/report/descriptions.h"

#include <fmt/format.h>

namespace gptq {

std::string describe_grids(const Architecture& model, const QuantizationLayout& layout) {
  const auto usual = layout.usual_grid(model);
  if (!usual) return "nothing rounded";
  Index skipped = 0;
  for (const Stage& stage : model.all_stages())
    skipped += layout.of(stage).grid || stage.is_router() ? 0 : std::ssize(stage.linears);
  const double bits = layout.mean_bits(model);
  return fmt::format("{}, {}{}{}{}{}{}",
                     usual->is_float()     ? "8-bit floats"
                     : bits == usual->bits ? fmt::format("{} bits", usual->bits)
                                           : fmt::format("{:.2f} bits on average", bits),
                     usual->group_size == kPerRow ? "one scale a row" : fmt::format("groups of {}", usual->group_size),
                     usual->has_zero_points() ? ", asymmetric" : "", usual->is_desc_act() ? ", act-order" : "",
                     layout.sparsities.empty()                   ? ""
                     : layout.sparsities[0][0] == Sparsity{2, 4} ? ", pruned 2:4"
                                                                 : ", pruned",
                     usual->inputs.rounds() ? fmt::format(", {}-bit activations by {}", usual->inputs.bits,
                                                          usual->inputs.per_token ? "token" : "tensor")
                                            : "",
                     skipped > 0 ? fmt::format(", {} module{} skipped", skipped, skipped == 1 ? "" : "s") : "");
}

std::string kind_of_model(const Architecture& model) {
  if (model.is_encoder()) return "an encoder";
  return model.gives_logits()             ? "a language model"
         : model.output == Output::scores ? "a classifier"
                                          : "an embedding model";
}

std::string describe_rewrite(const QuantizationLayout& layout, bool equalized) {
  if (layout.rotated) {
    return "The model is rewritten into an equivalent one: its residual stream is rotated, its norms change, and a "
           "tied head is untied. "
           "Merge adapters first; none made for the original fits it, nor a draft model that reads its hidden states.";
  }
  return equalized ? "Its norms and linears are rescaled. Merge adapters first; none made for the original fits it."
                   : "";
}

}  // namespace gptq
