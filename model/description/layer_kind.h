#pragma once

// The parts that a layer is made of. All names in them are relative to the layer.

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "model/description/positions.h"
#include "model/description/stage.h"

namespace gptq {

/// What a branch's closing norm is applied to: the branch's own result, or the residual stream with that added.
enum class Closing : std::uint8_t { branch, residual };

/// The modules of a branch: a norm of the residual stream, the linears that read it, and one linear back into the
/// stream.
struct Modules {
  std::string norm;  ///< Empty in a model whose norms come after its branches.
  std::vector<Linear> in;
  Linear out;
  std::string closing_norm;  ///< Empty if no norm follows `out`.
  Closing closing = Closing::branch;
};

struct Attention {
  Modules modules;
  HeadLayout heads;
  std::optional<Rotary> rotary;
  std::optional<Alibi> alibi;
  std::optional<RelativeBias> relative_bias;  ///< With it, attention is not causal.
  std::optional<float> scale;                 ///< The factor on the scores, if it is not 1 / √head_size.
  float score_cap = 0;                        ///< If not zero, a score s becomes cap · tanh(s / cap).
  std::string query_norm;                     ///< Applied to each query head before RoPE, unless empty.
  std::string key_norm;                       ///< Applied to each key head before RoPE, unless empty.
  Index window = 0;                           ///< If not zero, a token sees only so many keys, its own included.
};

struct Mlp {
  Modules modules;
  Activation activation = Activation::silu;
  bool gated = false;  ///< The first half of the outputs is activated, and multiplies the second half.
};

struct Router {
  std::string name;
  Index experts = 0;
  Index chosen = 0;           ///< Experts for each token.
  bool renormalizes = false;  ///< The chosen experts' shares are scaled to sum to one.
};

/// A mixture of experts, which share the norm of `each`.
struct Experts {
  Router router;
  Mlp each;  ///< Its linears have "{}" in their names, for the expert's number.
};

/// Reads the residual stream, and adds its result to it.
using Branch = std::variant<Attention, Mlp, Experts>;

/// Whether each branch reads what the one before has added, or a layer's two branches both read the layer's input.
enum class Residual : std::uint8_t { sequential, parallel };

/// All that layers of one kind have in common, which is everything but their weights.
struct LayerKind {
  std::vector<Branch> branches;
  Residual residual = Residual::sequential;
};

}  // namespace gptq
