#pragma once

#include <array>
#include <string>
#include <vector>

#include "kernels/integers.h"

namespace gptq {

/// A module whose weight is [outputs, inputs]. Names inside a layer are relative to it.
struct Linear {
  std::string name;
  Index outputs = 0;
  bool bias = false;
};

/// Where a stage's input waits, or where its result goes.
enum Buffer : std::uint8_t { kResidual, kFirstBranch, kSecondBranch, kBuffers };

/// What is done with the product of a stage's linears. A router's chooses the experts, and its result is its input.
enum class Then : std::uint8_t { attend, activate, route, add_to_residual, keep };

/// The parts of a stage's vectors, in their order. A norm or a bias that the model lacks is all zeros, and the steps
/// are all ones unless the stage is equalized. The later parts are empty where they do not apply.
enum VectorPart : std::uint8_t {
  kNormWeight,
  kNormBias,
  kSteps,
  kBias,
  kQueryNorm,
  kKeyNorm,
  kRelativeBias,  ///< [buckets, heads]
  kClosingWeight,
  kClosingBias,
  kProjection,  ///< [the width after it, the width before]
  kVectorParts
};

/// One input and the linears that read it. They share a Hessian and run as one matrix.
struct Stage {
  Index layer = 0;
  std::string norm;  ///< What the input has been through, unless empty.
  Index inputs = 0;
  std::vector<Linear> linears;
  Then after = Then::keep;  ///< What made the input, if that is a branch's.
  Then then = Then::keep;
  Buffer source = kResidual;
  Buffer target = kResidual;
  Index result_width = 0;
  bool same_input_as_previous = false;
  Index expert = -1;  ///< Only that expert's tokens go through it.
  std::string closing_norm;
  std::array<Index, kVectorParts> extra_lengths{};  ///< From kQueryNorm on.

  [[nodiscard]] Index outputs() const { return linears.empty() ? 0 : outputs_of(linears.back()).end; }
  [[nodiscard]] Index weights() const { return inputs * outputs(); }
  [[nodiscard]] bool has_bias() const { return std::ranges::any_of(linears, &Linear::bias); }
  [[nodiscard]] bool is_expert() const { return expert >= 0; }
  /// A router stays in floats, since its errors change which experts run.
  [[nodiscard]] bool is_router() const { return then == Then::route; }

  /// Which of the stage's outputs belong to one of its linears.
  [[nodiscard]] Range outputs_of(const Linear& linear) const {
    Index first = 0;
    for (auto other = linears.begin(); other->name != linear.name; ++other) first += other->outputs;
    return {first, first + linear.outputs};
  }

  /// Where a part lies among its vectors.
  [[nodiscard]] Range part(VectorPart which) const {
    Range place;
    for (int part = 0; part <= which; ++part)
      place = {place.end, place.end + (part < kBias ? inputs : part == kBias ? outputs() : extra_lengths[part])};
    return place;
  }
};

/// An expert opens, and then closes.
inline constexpr std::size_t kStagesOfExpert = 2;

/// One tensor of a model's files among a stage's vectors.
struct NamedVector {
  std::string name;
  std::vector<Index> shape;
  Range place;
  float offset = 0;        ///< Added to what is stored.
  bool is_bias = false;    ///< A linear's. Some models have only part of those that their config allows,
  bool is_allowed = true;  ///< and AutoGPTQ gave zeros to those that it does not.
};

}  // namespace gptq
