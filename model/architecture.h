#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kernels/backend.h"
#include "model/config.h"
#include "model/positions.h"
#include "model/stage.h"

namespace gptq {

/// Attention or an MLP: a norm, linears that read it, and one linear back into the residual stream.
struct Branch {
  std::string norm;  ///< None where the layer's norms come after its branches.
  std::vector<Linear> in;
  Linear out;
  std::string closing_norm;  ///< As Architecture::closing says.
};

enum class Residual : std::uint8_t { sequential, parallel };

/// What a branch's closing norm is applied to: its own result, or the residual stream with that added.
enum class Closing : std::uint8_t { branch, residual };

/// What a model makes of its last hidden states: the next token's logits, a classifier's scores, or nothing.
enum class Output : std::uint8_t { logits, scores, states };

/// All that tells one model from another. The forward pass, the solver and the files follow from it.
struct Architecture {
  std::string model_type;  ///< In today's spelling. Only for telling users which loaders take it.
  Index layers = 0;
  Index hidden = 0;
  Index vocabulary = 0;
  Index context = 0;

  struct Names {
    std::string base;  ///< What the others start with, but for the head. Files may leave it out.
    std::string embedding;
    std::string layers;  ///< Followed by the layer's number.
    std::string final_norm;
    std::string head;                 ///< An encoder has none.
    std::vector<std::string> towers;  ///< Modules beside the language model, which stay in floats.
  } names;
  Output output = Output::logits;
  Linear score_head;
  std::string class_name;  ///< Of transformers, as the config has it.
  bool tied = false;
  bool stores_transposed = false;  ///< A layer's weights are [inputs, outputs] in the files.
  bool outgrows_f16 = false;       ///< Its activations do, whatever its weights are stored in.
  float logit_cap = 0;             ///< As in Blend.

  /// What comes between a token's row of the embedding and the first layer, in this order. Each part may be absent.
  struct Input {
    float scale = 1;
    Index width = 0;             ///< Of the embedding and the head, if it is not `hidden`.
    std::string projection_in;   ///< From that width,
    std::string projection_out;  ///< and back to it before the head.
    std::string positions;       ///< A learned row for each position,
    Index first_position = 0;    ///< from this row on.
    std::string norm;
  } input;

  struct Norm {
    NormKind kind = NormKind::rms;
    float epsilon = 0;
    float weight_offset = 0;  ///< Added to every stored weight.
  } norm;
  Residual residual = Residual::sequential;
  Closing closing = Closing::branch;

  struct Attention {
    Branch modules;
    HeadLayout heads;
    std::optional<Rotary> rotary;
    std::optional<Alibi> alibi;
    std::optional<RelativeBias> relative_bias;  ///< With it, every token sees every other.
    std::optional<float> scale;                 ///< If not 1 / √head_size.
    float score_cap = 0;                        ///< As in Blend.
    std::string query_norm;                     ///< For each head,
    std::string key_norm;                       ///< before it is turned.

    struct Window {
      Index keys = 0;                ///< That a token sees, itself included,
      std::vector<bool> in_layer;    ///< in these layers.
      std::optional<Rotary> rotary;  ///< If they have their own.
    } window;
  } attention;

  struct Mlp {
    Branch modules;  ///< For a mixture, with "{}" for an expert's number.
    Activation activation = Activation::silu;
    bool gated = false;  ///< The first half of the outputs is activated, and multiplies the second.

    struct Mixture {
      Index experts = 0;
      Index chosen = 0;  ///< For each token.
      std::string router;
      bool renormalizes = false;  ///< The chosen experts' shares sum to one.
    } mixture;
  } mlp;

  [[nodiscard]] bool is_encoder() const { return names.head.empty(); }
  [[nodiscard]] bool gives_logits() const { return output == Output::logits; }
  /// Whatever its own output, a decoder with a tied embedding has all that it takes to write text.
  [[nodiscard]] bool can_write() const { return gives_logits() || (tied && !is_encoder()); }
  [[nodiscard]] Architecture as_language_model() const {
    Architecture model = *this;
    model.output = Output::logits;
    return model;
  }
  [[nodiscard]] Index embedding_width() const { return input.width > 0 ? input.width : hidden; }
  [[nodiscard]] DType compute_type(const DeviceTraits& device, DType stored) const {
    return device.compute_type(outgrows_f16 && stored == DType::f16 ? DType::f32 : stored);
  }

  /// For a rehearsal.
  [[nodiscard]] Architecture with_layers(Index count) const {
    Architecture model = *this;
    model.layers = count;
    model.attention.window.in_layer.resize(count);
    return model;
  }

  /// One layer, in the order that it is run and quantized. All layers have the same shapes and names.
  [[nodiscard]] std::vector<Stage> stages(Index layer = 0) const;
  /// From the last hidden states to the output. For states, it has only the norm.
  [[nodiscard]] Stage head() const;
  /// The embedding, and the learned positions if there are any, each in the shape of a linear that reads the residual.
  [[nodiscard]] std::vector<Stage> embeddings() const;
  /// Has the input's norm and projection among its vectors.
  [[nodiscard]] Stage entry() const;
  /// Such as "model.layers.3.". Empty for `layers`, which stands for all that is outside them.
  [[nodiscard]] std::string prefix(Index layer) const;
  /// A stage's vectors that the files hold, by their full names.
  [[nodiscard]] std::vector<NamedVector> vectors_of(const Stage& stage) const;
};

/// Throws an InputError for a model type or option that is not implemented.
/// `has_side_head`: files beside the model read its last hidden states, whatever class the config names.
Architecture describe(const Config& config, bool has_side_head = false);

/// The same config in the spelling that today's loaders read.
Config modernized(const Config& config);

}  // namespace gptq
