#pragma once

#include <optional>

#include <functional>

#include "model/architecture.h"

namespace gptq {

/// How a stage's linears are stored: packed on a grid, or else as floats of a type.
struct WeightForm {
  DType type = DType::f32;
  std::optional<Grid> grid;
  Sparsity sparsity;  ///< That a job is to give it. Files do not say.
};

/// How every stage of a model is stored. A stage's linears go together, as servers fuse them.
struct ModelForm {
  using LayerGrids = std::vector<std::optional<Grid>>;

  DType type = DType::f32;
  std::vector<LayerGrids> grids;  ///< By layer and stage. Empty for a model that is not quantized.
  bool rotated = false;           ///< The embedding and the head are not the source's.
  /// By layer and stage; empty if nothing is pruned. A rehearsal's further layers repeat the last.
  std::vector<std::vector<Sparsity>> sparsities;

  [[nodiscard]] WeightForm at(Index layer, std::size_t stage) const {
    if (layer >= std::ssize(grids)) return {type};
    return {type, grids[layer][stage],
            sparsities.empty() ? Sparsity{} : sparsities[std::min(layer, std::ssize(sparsities) - 1)][stage]};
  }

  /// What quantizing produces for a layer. `model.layers` stands for the ends of the model.
  [[nodiscard]] std::vector<Stage> stages(const Architecture& model, Index layer) const;
  /// The most that a stage's matrix takes in any layer.
  [[nodiscard]] Index most_bytes(const Stage& stage, std::size_t index) const;
  /// The grid that the most weights are on.
  [[nodiscard]] std::optional<Grid> usual_grid(const Architecture& model) const;
  /// Whether some stage has a grid like that.
  [[nodiscard]] bool any_grid(const std::function<bool(const Grid&)>& is_like) const;
  [[nodiscard]] bool ever_quantizes(std::size_t stage) const {
    return std::ranges::any_of(grids, [&](const LayerGrids& layer) { return layer[stage].has_value(); });
  }
  /// Of the codes, over the weights that have one.
  [[nodiscard]] double mean_bits(const Architecture& model) const;
  /// One layer of each kind, and two at least. It needs as much memory as the whole.
  [[nodiscard]] ModelForm distinct_layers() const;
};

void to_json(OrderedJson& json, const ModelForm& form);
void from_json(const OrderedJson& json, ModelForm& form);

}  // namespace gptq
