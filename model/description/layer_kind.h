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
  /// Further linears that read what `in` reads. They are too narrow for servers to take quantized, and stay in floats.
  std::vector<Linear> float_in;
  /// In a model with several residual streams, the module that stands in for `norm`, and that shares out the result.
  std::string hyper_connection;
};

/// Multi-head latent attention. The first linears give low-rank queries, low-rank keys and values, and one rotated key
/// for all heads. Each low-rank part goes through a norm and a second linear.
struct Latent {
  Index query_rank = 0;  ///< Zero if the first linear gives the queries themselves.
  Index kv_rank = 0;
  Index rotated = 0;  ///< The last elements of each query and key head, which RoPE turns.
  Index value_size = 0;
  bool interleaved = true;  ///< RoPE pairs neighbouring elements.
  std::string query_norm;
  std::string query_linear;
  std::string kv_norm;
  std::string kv_linear;
};

/// Where attention gets its keys and values.
enum class Keys : std::uint8_t {
  own,
  kept,    ///< Its own, which it leaves for later layers too.
  reused,  ///< Those that an earlier layer kept. It has only a linear for the queries.
};

struct Attention {
  Modules modules;
  HeadLayout heads;
  std::optional<Rotary> rotary;
  std::optional<Alibi> alibi;
  std::optional<RelativeBias> relative_bias;
  std::optional<float> scale;  ///< The factor on the scores, if it is not 1 / √head_size.
  float score_cap = 0;         ///< If not zero, a score s becomes cap · tanh(s / cap).
  std::string query_norm;      ///< Applied to each query head before RoPE, unless empty.
  std::string key_norm;        ///< Applied to each key head before RoPE, unless empty.
  Index window = 0;            ///< If not zero, a token sees only the keys that are less than this far from it.
  bool bidirectional = false;
  bool norms_span_heads = false;   ///< The query norm takes all query heads together, and the key norm all key heads.
  bool normalizes_values = false;  ///< Each value head goes through a norm that has no weight.
  bool keys_are_values = false;    ///< There is no linear for the values. They are the keys before their norm.
  bool gated = false;              ///< Each query head is followed by a gate, whose sigmoid multiplies its output.
  bool has_indexer = false;        ///< An idle module picks the keys in texts longer than the context.
  std::optional<Latent> latent;
  Keys keys = Keys::own;
  Range kept_columns;  ///< Where kept keys and values lie in the residual stream's rows.

  [[nodiscard]] Index value_size() const { return latent ? latent->value_size : heads.head_size; }
  /// Whether the output is linear in the outputs that `values_of` names, which serve nothing else.
  [[nodiscard]] bool has_plain_values() const { return !normalizes_values && !keys_are_values && keys == Keys::own; }
  /// One head's values, among the outputs of the stage that attends.
  [[nodiscard]] Range values_of(Index kv_head) const {
    const Index first = latent ? (kv_head + 1) * (heads.head_size - latent->rotated) + kv_head * value_size()
                               : heads.column(kv_head, heads.group() + 1) + (gated ? heads.heads * heads.head_size : 0);
    return {first, first + value_size()};
  }
};

/// A mixer that has a state of fixed size in place of keys and values. RecurrenceBlock has the arithmetic.
struct Recurrent {
  enum class Rule : std::uint8_t {
    /// Its linears give queries, keys, values and gates, and its float ones strengths and steps.
    gated_delta,
    /// Its linear gives gates, values, keys, queries and steps, which the paper calls z, x, B, C and dt.
    mamba2,
  };

  Modules modules;
  Rule rule = Rule::gated_delta;
  std::string name;  ///< The module that holds its convolution, its constants and its output norm.
  Index key_heads = 0;
  Index heads = 0;
  Index key_size = 0;
  Index value_size = 0;
  Index taps = 0;
  bool convolution_bias = false;
  bool by_key_head = false;  ///< In each linear's outputs, all that belongs to one key head stands together.
  Activation gate = Activation::silu;

  [[nodiscard]] Index key_width() const { return key_heads * key_size; }
  [[nodiscard]] Index value_width() const { return heads * value_size; }
  [[nodiscard]] Index convolved_width() const { return 2 * key_width() + value_width(); }
};

struct Mlp {
  /// For an MLP that runs beside experts. The two results are normed, and their sum goes to the closing norm.
  struct Joining {
    Range sum_columns;  ///< Experts::sum_columns
    std::string own_norm;
    std::string experts_norm;
  };

  Modules modules;
  Activation activation = Activation::silu;
  bool gated = false;              ///< The first half of the outputs is activated, and multiplies the second half.
  bool gates_layer_input = false;  ///< The activated outputs multiply the layer's part of Architecture::layer_inputs.
  std::optional<Joining> joining;
};

struct Router {
  std::string name;
  Index experts = 0;
  Index chosen = 0;           ///< Experts for each token.
  bool renormalizes = false;  ///< The chosen experts' shares are scaled to sum to one.
  bool sigmoid = false;       ///< Each expert's score is the sigmoid of its logit. Otherwise all go through a softmax.
  float scale = 1;            ///< A factor on all the chosen experts' shares.
  /// A token's experts all come from the `chosen_groups` groups whose best two experts score highest.
  Index groups = 1;
  Index chosen_groups = 1;
  std::string choice_bias;    ///< A tensor that is added to the scores for choosing, but not for the shares.
  std::string expert_scales;  ///< A tensor with a factor on each expert's share.
  std::string own_norm;       ///< The weight of a norm that it reads in place of the experts', divided by √hidden.
  float shared_share = 0;     ///< Every token's share of the shared expert. Zero if there is none.
  std::string shared_gate;    ///< A linear with one output, whose sigmoid multiplies that share.
};

/// A mixture of experts, which share the norm of `each`.
struct Experts {
  /// The tensors that files may have in place of the experts' own, with all of them one behind another.
  struct Stacks {
    std::string in;
    std::string out;
    bool are_required =
        false;  ///< By transformers, which passes over single experts unless it is told how to stack them.
  };

  /// Linears in floats, into a narrower space in which the routed experts work, and back from it.
  struct Bottleneck {
    Linear in;
    std::string out;
  };

  Router router;
  Mlp each;  ///< Its linears have "{}" in their names, for the expert's number.
  Stacks stacks;
  std::optional<Mlp> shared;
  std::optional<Bottleneck> bottleneck;
  /// The columns of the residual stream's rows that their results are added to. Past the stream itself, they are zero
  /// before and after.
  Range sum_columns;

  /// The width of what a routed expert reads and gives.
  [[nodiscard]] Index routed_width() const { return each.modules.out.outputs; }
  /// A shared expert is outside any bottleneck.
  [[nodiscard]] Range sum_columns_of(const Stage& stage) const {
    return bottleneck && stage.is_shared ? Range{0, stage.outputs()} : sum_columns;
  }
};

/// Reads the residual stream, and adds its result to it.
using Branch = std::variant<Attention, Recurrent, Mlp, Experts>;

/// Whether each branch reads what the one before has added, or a layer's two branches both read the layer's input.
enum class Residual : std::uint8_t { sequential, parallel };

/// All that layers of one kind have in common, which is everything but their weights.
struct LayerKind {
  std::vector<Branch> branches;
  Residual residual = Residual::sequential;
  std::string scale;  ///< A tensor of one number that multiplies the layer's output, unless empty.
  /// Modules that play no part within the model's context. They are carried over in floats, if the files have them.
  std::vector<std::string> idle_modules;
};

}  // namespace gptq
