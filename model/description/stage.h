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
enum Buffer : std::uint8_t { kResidual, kFirstBranch, kSecondBranch, kBuffers };

/// What is done with the product of a stage's linears. A router's product chooses the experts, and what the router
/// passes on is its normalized input.
enum class Then : std::uint8_t { attend, activate, route, add_to_residual, keep };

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
inline constexpr std::string_view kProjection = "projection";  ///< [the width after it, the width before]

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
  Index result_width = 0;
  bool same_input_as_previous = false;
  Index expert = -1;  ///< If not negative, only that expert's tokens go through the stage.
  std::string closing_norm;
  std::vector<SmallTensor> small_tensors;  ///< In the order of the row, which checkpoints store as it is.

  [[nodiscard]] Index outputs() const { return linears.empty() ? 0 : outputs_of(linears.back()).end; }
  [[nodiscard]] Index weights() const { return inputs * outputs(); }
  [[nodiscard]] bool has_bias() const { return std::ranges::any_of(linears, &Linear::bias); }
  [[nodiscard]] bool is_expert() const { return expert >= 0; }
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
