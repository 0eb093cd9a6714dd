#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "kernels/core/integers.h"

namespace gptq {

/// A module whose weight is [outputs, inputs]. Inside a layer, its name is relative to that layer.
struct Linear {
  std::string name;
  Index outputs = 0;
  bool bias = false;
};

/// Where activations wait between stages.
enum Buffer : std::uint8_t { kResidual, kFirstBranch, kSecondBranch, kWithinExpert, kBuffers };

/// What is done with the product of a stage's linears. A router's product chooses the experts, and what the router
/// passes on is its normalized input. A product that is passed on waits as it is for later stages of its branch.
enum class Then : std::uint8_t { attend, recur, pass_on, activate, route, add_to_residual, keep };

// A stage's small tensors travel as one row of floats, its *vectors*. These name the parts of that row. Every stage has
// the first four: a norm or a bias that the model lacks is all zeros.
inline constexpr std::string_view kNormWeight = "norm weight";
inline constexpr std::string_view kNormBias = "norm bias";
inline constexpr std::string_view kChannelScales = "channel scales";  ///< All ones unless the stage is equalized.
inline constexpr std::string_view kBias = "bias";  ///< The biases of all its linears, one after another.
inline constexpr std::string_view kQueryNorm = "query norm";
inline constexpr std::string_view kKeyNorm = "key norm";
inline constexpr std::string_view kRelativeBias = "relative bias";  ///< [buckets, heads]
inline constexpr std::string_view kClosingWeight = "closing norm weight";
inline constexpr std::string_view kClosingBias = "closing norm bias";
inline constexpr std::string_view kProjection = "projection";       ///< [the width after it, the width before]
inline constexpr std::string_view kFloatWeights = "float weights";  ///< Modules::float_in, one below another
inline constexpr std::string_view kConvolution = "convolution";     ///< [channels, taps]
inline constexpr std::string_view kConvolutionBias = "convolution bias";
inline constexpr std::string_view kConstants = "head constants";  ///< As in RecurrenceBlock.
inline constexpr std::string_view kOutputNorm = "output norm";    ///< On a recurrence's outputs.
inline constexpr std::string_view kChoiceBias = "choice bias";
inline constexpr std::string_view kExpertScales = "expert scales";
inline constexpr std::string_view kBottleneckOut = "bottleneck out";
inline constexpr std::string_view kRouterNorm = "router norm";
inline constexpr std::string_view kOwnNorm = "own norm";  ///< This and the next are those of Mlp::Joining.
inline constexpr std::string_view kExpertsNorm = "experts' norm";
inline constexpr std::string_view kLayerScale = "layer scale";  ///< One number, repeated for each channel.
inline constexpr std::string_view kLayerInputProjection = "layer input projection";
inline constexpr std::string_view kLayerInputNorm = "layer input norm";
inline constexpr std::string_view kStreamNorm = "stream norm";  ///< This and the next three are a hyper-connection's.
inline constexpr std::string_view kStreamDown = "stream gate down";
inline constexpr std::string_view kStreamUp = "stream gate up";
inline constexpr std::string_view kStreamShares = "stream shares";

/// One small tensor among a stage's vectors.
struct SmallTensor {
  std::string_view part;  ///< The part of the vectors that it is, or is a piece of.
  std::string name;       ///< Its full name in the model's files. Empty if they have no such tensor.
  std::vector<Index> shape;
  Range place;             ///< Where it lies in the row.
  float offset = 0;        ///< Added to the stored values, as Gemma adds 1 to its norms.
  bool is_allowed = true;  ///< False for a bias that the config denies, for which AutoGPTQ stored zeros all the same.
};

/// One input and the linears that read it. They share a Hessian and run as one matrix.
struct Stage {
  Index layer = 0;
  std::size_t index = 0;   ///< Its place among the stages of its layer.
  std::size_t branch = 0;  ///< Its branch's place among those of its layer.
  std::string norm;        ///< The norm that the input goes through, unless empty.
  Index inputs = 0;
  std::vector<Linear> linears;
  Then after = Then::keep;  ///< What made the input, if it is not the residual stream.
  Then then = Then::keep;
  Buffer source = kResidual;
  Buffer target = kResidual;
  Index source_width = 0;  ///< The width of the source's rows. The inputs may be only some of their columns.
  Index first_input = 0;
  Index result_width = 0;  ///< The width of the target's rows.
  Index first_result = 0;
  bool updates_source = false;  ///< It leaves something for later layers in the residual stream's rows.
  bool keeps_f32 = false;       ///< Its weights are float32 even in a model whose other matrices are narrower.
  bool same_input_as_previous = false;
  Index expert = -1;       ///< If not negative, only that expert's tokens go through the stage.
  bool is_shared = false;  ///< The expert is one that gets every token. Its number follows the others'.
  std::string closing_norm;
  std::vector<SmallTensor> small_tensors;  ///< In the order of the row, which checkpoints store as it is.

  [[nodiscard]] Index outputs() const { return linears.empty() ? 0 : outputs_of(linears.back()).end; }
  [[nodiscard]] Index weights() const { return inputs * outputs(); }
  [[nodiscard]] bool has_bias() const { return std::ranges::any_of(linears, &Linear::bias); }
  [[nodiscard]] bool is_expert() const { return expert >= 0; }
  [[nodiscard]] bool is_routed() const { return is_expert() && !is_shared; }
  /// Servers stack a layer's routed experts, so they all get one width and one sparsity. So do a shared one's stages.
  [[nodiscard]] bool goes_with(const Stage& next) const {
    return is_expert() && next.is_expert() && is_shared == next.is_shared;
  }
  /// Whether attention's keys and values are made from its outputs.
  [[nodiscard]] bool feeds_keys() const {
    return then == Then::attend || (then == Then::pass_on && source == kResidual);
  }
  /// A router stays in floats, since its errors would change which experts run.
  [[nodiscard]] bool is_router() const { return then == Then::route; }

  /// Which of the stage's outputs belong to one of its linears.
  [[nodiscard]] Range outputs_of(const Linear& linear) const {
    Index first = 0;
    for (auto other = linears.begin(); other->name != linear.name; ++other) first += other->outputs;
    return {first, first + linear.outputs};
  }

  /// Where a part lies among its vectors. Empty if it has none.
  [[nodiscard]] Range part(std::string_view which) const {
    Range place;
    for (const SmallTensor& tensor : small_tensors) {
      if (tensor.part == which) place = {place.size() == 0 ? tensor.place.begin : place.begin, tensor.place.end};
    }
    return place;
  }
  [[nodiscard]] Index vector_count() const { return small_tensors.empty() ? 0 : small_tensors.back().place.end; }
};

/// A layer's stages in groups: those of one expert together, and every other stage alone.
std::vector<std::span<const Stage>> group_by_expert(std::span<const Stage> layer);

}  // namespace gptq
