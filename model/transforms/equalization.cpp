#include "model/transforms/equalization.h"

#include <cmath>
#include <numeric>
#include <ranges>

#include "kernels/core/host_math.h"

namespace gptq {
namespace {

/// For each input of a stage, the element of the norm before it, or the output of the stage before it, that scales it
/// and nothing else but other such inputs. Empty if there is none.
std::vector<Index> feeders_of(const Architecture& model, const Stage& stage) {
  std::vector<Index> feeders(stage.inputs);
  std::ranges::iota(feeders, 0);
  if (stage.is_router() || stage.after == Then::route) return {};  // all experts share that norm
  const auto* attention = std::get_if<Attention>(&model.branch_of(stage));
  if (!stage.norm.empty()) {
    // In a server, the indexer reads the input and the low-rank queries too.
    const bool has_other_readers = attention != nullptr && attention->has_indexer && stage.then != Then::attend;
    return has_other_readers ? std::vector<Index>{} : feeders;
  }
  if (stage.after == Then::attend) {
    if (!attention->has_plain_values()) return {};
    const Index size = attention->value_size();
    for (Index& input : feeders)
      input = attention->values_of(input / size / attention->heads.group()).begin + input % size;
    return feeders;
  }
  if (stage.after == Then::recur) {
    const Recurrent& mixer = model.recurrent_of(stage);
    for (Index& input : feeders) input %= mixer.rule == Recurrent::Rule::mamba2 ? stage.inputs : mixer.value_size;
    return feeders;
  }
  if (stage.after != Then::activate) return {};
  if (const Mlp& mlp = model.mlp_of(stage); !mlp.gated)
    return mlp.activation == Activation::relu ? feeders : std::vector<Index>{};
  for (Index& input : feeders) input += stage.inputs;
  return feeders;
}

/// Replaces each element of a float matrix by `change(element, row, col)`.
template <class Change>
void change_each(HostView matrix, Change change) {
  std::vector<float> values(matrix.cols);
  for (Index row = 0; row < matrix.rows; ++row) {
    convert(matrix.row_block({row, row + 1}), view_of(values));
    for (Index col = 0; col < matrix.cols; ++col) values[col] = change(values[col], row, col);
    convert(view_of(values), matrix.row_block({row, row + 1}));
  }
}

void scale_columns(HostView matrix, std::span<const float> factors) {
  change_each(matrix, [&](float value, Index /*row*/, Index col) { return value * factors[col]; });
}

void scale_outputs(const HostStage& tensors, std::span<const float> factors) {
  constexpr float kSmallestHalf = 0x1p-24F;
  scale_columns(tensors.part(kBias), factors);
  if (tensors.layout.grid) {
    change_each(tensors.packed().scales, [&](float scale, Index /*group*/, Index output) {
      return std::max(scale * factors[output], kSmallestHalf);
    });
  } else {
    change_each(tensors.dense(), [&](float weight, Index output, Index /*input*/) { return weight * factors[output]; });
  }
}

}  // namespace

bool can_equalize(const Architecture& model, const Stage& stage) {
  return !feeders_of(model, stage).empty();
}

// With channel scales c, a group's scale grows with Σ w² / c², and its loss with that times Σ pivot² · c². The product
// is least at c = (w² / pivot²)^¼. A scale really follows the largest weight, which makes a lower power better.
std::vector<float> choose_channel_scales(const Architecture& model, const Stage& stage,
                                         std::span<const float> importance, std::span<const float> weight_squares,
                                         Equalization how) {
  const std::vector<Index> feeders = feeders_of(model, stage);
  std::vector<float> channel_scales(stage.inputs, 1);
  if (feeders.empty()) return channel_scales;
  std::vector<std::array<double, 2>> sums(std::ranges::max(feeders) + 1);
  for (Index input = 0; input < stage.inputs; ++input) {
    sums[feeders[input]][0] += weight_squares[input];
    sums[feeders[input]][1] += importance[input];
  }
  std::ranges::transform(feeders, channel_scales.begin(), [&](Index feeder) {
    return static_cast<float>(std::pow((sums[feeder][0] + 1e-30) / (sums[feeder][1] + 1e-30), how.power));
  });

  std::vector<float> sorted = channel_scales;
  std::ranges::nth_element(sorted, sorted.begin() + stage.inputs / 2);
  for (float& scale : channel_scales) scale = std::clamp(scale / sorted[stage.inputs / 2], 1 / how.widest, how.widest);
  return channel_scales;
}

bool fold_channel_scales(const Architecture& model, std::span<const HostStage> layer) {
  bool folded = false;
  std::array<const HostStage*, kBuffers> producers{};
  for (const HostStage& tensors : layer) {
    const HostStage* producer = producers[tensors.stage.source];
    producers[tensors.stage.target] = &tensors;
    const std::span<float> channel_scales = tensors.part(kChannelScales).span<float>();
    if (std::ranges::all_of(channel_scales, [](float scale) { return scale == 1; })) continue;

    const auto divided = [&](float weight, Index /*output*/, Index input) { return weight / channel_scales[input]; };
    if (!tensors.layout.grid) change_each(tensors.dense(), divided);
    change_each(tensors.float_weights(), divided);
    if (tensors.stage.norm.empty()) {
      const std::vector<Index> feeders = feeders_of(model, tensors.stage);
      std::vector<float> factors(producer->stage.outputs(), 1);
      for (const auto [feeder, scale] : std::views::zip(feeders, channel_scales)) factors[feeder] = scale;
      if (tensors.stage.after == Then::recur) {
        scale_columns(producer->part(kOutputNorm), factors);
      } else {
        scale_outputs(*producer, factors);
      }
    } else {
      scale_columns(tensors.part(kNormWeight), channel_scales);
      scale_columns(tensors.part(kNormBias), channel_scales);
    }
    std::ranges::fill(channel_scales, 1.0F);
    folded = true;
  }
  return folded;
}

}  // namespace gptq
