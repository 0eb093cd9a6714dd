#pragma once

#include <functional>
#include <generator>
#include <ranges>

#include "kernels/core/backend.h"
#include "model/description/config.h"
#include "model/description/layer_kind.h"

namespace gptq {

inline constexpr Index kMostLayers = 4096;

/// What a model makes of its last hidden states: the next token's logits, a classifier's scores, or nothing.
enum class Output : std::uint8_t { logits, scores, states };

/// All that tells one model from another. The forward pass, the solver and the files follow from it.
struct Architecture {
  std::string model_type;  ///< The family as transformers spells it. Only the rules about loaders read it.
  Index layers = 0;
  Index hidden = 0;
  Index vocabulary = 0;
  Index context = 0;

  struct Names {
    std::string base;  ///< The prefix of all the names but the head's. Files may leave it out.
    std::string embedding;
    std::string layers;  ///< Followed by the layer's number.
    std::string final_norm;
    std::string head;                 ///< Empty for an encoder.
    std::vector<std::string> towers;  ///< Modules beside the language model, which stay in floats.
    std::string towers_base;          ///< What stands before a tower's name.
    std::string final_hyper_connection;
    /// Other spellings of parts of the layers' tensor names, each with the spelling that is used here.
    std::vector<std::pair<std::string, std::string>> aliases;
  } names;
  Output output = Output::logits;
  Linear score_head;
  std::string class_name;          ///< The model's class in transformers, as the config names it.
  bool tied = false;               ///< The head's weight is the embedding.
  bool stores_transposed = false;  ///< The files have a layer's weights as [inputs, outputs].
  bool outgrows_f16 = false;       ///< Its activations pass float16's range, even where its weights have that type.
  float logit_cap = 0;             ///< If not zero, a logit x becomes cap · tanh(x / cap).
  float logit_scale = 1;
  float branch_scale = 1;  ///< A factor on what each dense branch adds to the residual stream.
  Index prediction_layers =
      0;              ///< Layers for multi-token prediction, numbered after the others. They are carried over.
  Index streams = 1;  ///< Residual streams, which lie side by side at the start of each row.
  Index stream_gate_rank = 0;
  Index carried_width = 0;  ///< Further columns of those rows, in which branches leave things for later ones.
  /// Keys of the config that would change the arithmetic in another family, and that transformers passes over in this.
  std::vector<std::string> ignored_options;

  /// What comes between a token's row of the embedding and the first layer, in this order. Each part may be absent.
  struct Input {
    float scale = 1;
    Index width = 0;             ///< The width of the embedding and the head, if it is not `hidden`.
    std::string projection_in;   ///< From `width` to `hidden`.
    std::string projection_out;  ///< From `hidden` back to `width`, before the head.
    std::string positions;       ///< A table with a learned row for each position.
    Index first_position = 0;    ///< The row of that table for position 0.
    std::string norm;
  } input;

  /// A further input for each layer, from a table of its own and a projection of the embedding. All are made at the
  /// start, and travel in the residual stream's rows.
  struct LayerInputs {
    Index width = 0;  ///< For one layer. Zero if the model has none.
    Range columns;
    std::string table;
    std::string projection;
    std::string norm;

    /// The layers of a rehearsal may have numbers that the real model lacks.
    [[nodiscard]] Range columns_of(Index layer) const {
      const Index first = columns.begin + layer * width % columns.size();
      return {first, first + width};
    }
  } layer_inputs;

  struct Norm {
    NormKind kind = NormKind::rms;
    float epsilon = 0;
    float weight_offset = 0;  ///< Added to every stored weight.
  } norm;

  std::vector<LayerKind> kinds;
  std::vector<std::size_t> kind_by_layer;  ///< Places in `kinds`. Empty if there is only one kind.

  [[nodiscard]] bool is_encoder() const { return names.head.empty(); }
  [[nodiscard]] bool gives_logits() const { return output == Output::logits; }
  /// Whatever its own output, a decoder with a tied embedding has all that it takes to write text.
  [[nodiscard]] bool can_write() const { return gives_logits() || (tied && is_causal()); }
  [[nodiscard]] bool is_causal() const;
  /// The width of a token's row between layers.
  [[nodiscard]] Index residual_width() const { return streams * hidden + carried_width; }
  /// Widens those rows, and returns the new columns.
  Range carry(Index width) {
    carried_width += width;
    return {residual_width() - width, residual_width()};
  }
  [[nodiscard]] Architecture as_language_model() const;
  [[nodiscard]] Index embedding_width() const { return input.width > 0 ? input.width : hidden; }
  [[nodiscard]] DType compute_type(const DeviceTraits& device, DType stored) const {
    return device.compute_type(outgrows_f16 && stored == DType::f16 ? DType::f32 : stored);
  }

  [[nodiscard]] std::size_t kind_number(Index layer) const { return kind_by_layer.empty() ? 0 : kind_by_layer[layer]; }
  [[nodiscard]] const LayerKind& kind_of(Index layer) const { return kinds[kind_number(layer)]; }
  /// Applies `change` to the layers for which `applies` holds, which so become further kinds.
  void change_layers(const std::function<bool(Index)>& applies, const std::function<void(LayerKind&)>& change);
  /// A model of only these layers, in this order, for a rehearsal.
  [[nodiscard]] Architecture with_layers(std::span<const Index> chosen) const;

  /// Every branch of one type, in all kinds of layer.
  template <class Type>
  auto branches(this auto& self) {
    return self.kinds | std::views::transform(&LayerKind::branches) | std::views::join |
           std::views::filter([](const Branch& branch) { return std::holds_alternative<Type>(branch); }) |
           std::views::transform([](auto& branch) -> auto& { return std::get<Type>(branch); });
  }
  [[nodiscard]] bool requires_stacked_experts() const;
  /// The router with the most experts, or one with none if the model is dense.
  [[nodiscard]] Router largest_router() const;

  // The branch that a layer's stage is a part of. An expert's MLP counts as one.
  [[nodiscard]] const Branch& branch_of(const Stage& stage) const {
    return kind_of(stage.layer).branches[stage.branch];
  }
  [[nodiscard]] const Attention& attention_of(const Stage& stage) const {
    return std::get<Attention>(branch_of(stage));
  }
  [[nodiscard]] const Recurrent& recurrent_of(const Stage& stage) const {
    return std::get<Recurrent>(branch_of(stage));
  }
  [[nodiscard]] const Experts& experts_of(const Stage& stage) const { return std::get<Experts>(branch_of(stage)); }
  [[nodiscard]] const Router& router_of(const Stage& stage) const { return experts_of(stage).router; }
  [[nodiscard]] const Mlp& mlp_of(const Stage& stage) const;
  [[nodiscard]] const Modules& modules_of(const Stage& stage) const;
  /// Whether a branch's last product reaches the residual stream with no norm or gate on the way.
  [[nodiscard]] bool adds_plainly(const Stage& stage) const {
    return streams == 1 && (stage.closing_norm.empty() || modules_of(stage).closing == Closing::residual);
  }

  /// One layer's stages, in the order that they are run and quantized.
  [[nodiscard]] std::vector<Stage> stages(Index layer) const;
  /// The stages of every layer. The model must outlive the result.
  [[nodiscard]] std::generator<const Stage&> all_stages() const;
  /// The stages of the first layer of each kind, among which is every shape that the model has.
  [[nodiscard]] std::vector<Stage> distinct_stages() const;
  /// The stage from the last hidden states to the output. For Output::states, it has only the norm.
  [[nodiscard]] Stage head() const;
  /// The embedding, and any tables of positions or of layer inputs, each in the shape of a linear.
  [[nodiscard]] std::vector<Stage> embeddings() const;
  /// A stage with no linears, whose vectors are the input's norm and projection.
  [[nodiscard]] Stage entry() const;
  /// The start of a layer's tensor names, such as "model.layers.3.". Empty for the number `layers`, which stands for
  /// all that is outside the layers.
  [[nodiscard]] std::string prefix(Index layer) const;
  /// Whether a tensor's name starts with a layer's prefix, or with that of a layer that the model should not have.
  [[nodiscard]] bool is_in_layers(const std::string& tensor) const;
  /// Parts of the names of all modules that stay in floats, apart from the head and the stages' linears.
  [[nodiscard]] std::vector<std::string> float_modules() const;
};

/// Throws an InputError for a model type or option that is not implemented.
/// `has_side_head`: files beside the model read its last hidden states, whatever class the config names.
Architecture describe(const Config& config, bool has_side_head = false);

/// The same config in the spelling that today's loaders read.
Config modernized(const Config& config);

}  // namespace gptq
