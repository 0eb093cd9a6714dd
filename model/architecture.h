#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kernels/operations.h"
#include "model/config.h"
#include "model/positions.h"

namespace gptq {

/// A module whose weight is [outputs, inputs]. Names inside a layer are relative to it.
struct Linear {
  std::string name;
  Index outputs = 0;
  bool bias = false;
};

/// Where a stage's input waits, or where its result goes.
enum Buffer : std::uint8_t { kResidual, kFirstBranch, kSecondBranch, kBuffers };

/// What is done with the product of a stage's linears.
enum class Then : std::uint8_t { attend, activate, add_to_residual, keep };

/// One input and the linears that read it. They share a Hessian and run as one matrix.
struct Stage {
  std::string norm;  ///< Applied to the input first, unless empty.
  Index inputs = 0;
  std::vector<Linear> linears;
  Then after = Then::keep;  ///< What made the input, if that is a branch's.
  Then then = Then::keep;
  Buffer source = kResidual;
  Buffer target = kResidual;
  Index result_width = 0;
  bool same_input_as_previous = false;

  [[nodiscard]] Index outputs() const;
  [[nodiscard]] Index weights() const { return inputs * outputs(); }
  [[nodiscard]] bool has_bias() const;
  /// Which of the stage's outputs belong to one of its linears.
  [[nodiscard]] Range outputs_of(const Linear& linear) const;
};

/// Attention or an MLP: a norm, linears that read it, and one linear back into the residual stream.
struct Branch {
  std::string norm;
  std::vector<Linear> in;
  Linear out;
};

enum class Residual : std::uint8_t { sequential, parallel };

/// All that tells one model from another. The forward pass, the solver and the files follow from it.
struct Architecture {
  Index layers = 0;
  Index hidden = 0;
  Index vocabulary = 0;
  Index context = 0;

  struct Names {
    std::string embedding;
    std::string layers;  ///< Followed by the layer's number.
    std::string final_norm;
    std::string head;
  } names;
  bool tied = false;

  struct Norm {
    NormKind kind = NormKind::rms;
    float epsilon = 0;
  } norm;
  Residual residual = Residual::sequential;

  struct Attention {
    Branch modules;
    HeadLayout heads;
    std::optional<Rotary> rotary;
    bool alibi = false;
  } attention;

  struct Mlp {
    Branch modules;  ///< Two linears in `in` are a gate and what it multiplies.
    Activation activation = Activation::silu;
  } mlp;

  /// One layer, in the order that it is run and quantized.
  [[nodiscard]] std::vector<Stage> stages() const;
  /// From the last hidden states to logits.
  [[nodiscard]] Stage head() const;
  /// Its matrix has the shape of a linear's, from the residual stream to the tokens.
  [[nodiscard]] Stage embedding() const;
  /// Such as "model.layers.3.". Empty for `layers`, which stands for the head.
  [[nodiscard]] std::string prefix(Index layer) const;
};

/// Throws an InputError for a model type or option that is not implemented.
Architecture describe(const Config& config);

/// The same config in the spelling that today's loaders read.
Config modernized(const Config& config);

}  // namespace gptq
