#pragma once

#include <optional>

#include <functional>

#include "model/description/architecture.h"

namespace gptq {

/// How a stage's linears are stored: packed on a grid, or else as floats of a type.
struct WeightLayout {
  DType type = DType::f32;
  std::optional<Grid> grid;
  Sparsity sparsity;  ///< The sparsity that a job is to give it. Files do not record one.
};

/// How every stage of a model is stored. A stage's linears go together, as servers fuse them.
struct QuantizationLayout {
  using LayerGrids = std::vector<std::optional<Grid>>;

  DType type = DType::f32;
  std::vector<LayerGrids> grids;                  ///< By layer and stage. Empty for a model that is not quantized.
  bool rotated = false;                           ///< The embedding and the head are not the source's.
  std::vector<std::vector<Sparsity>> sparsities;  ///< By layer and stage. Empty if nothing is pruned.

  [[nodiscard]] WeightLayout of(const Stage& stage) const {
    if (stage.layer >= std::ssize(grids)) return {type};
    return {type, grids[stage.layer][stage.index],
            sparsities.empty() ? Sparsity{} : sparsities[stage.layer][stage.index]};
  }

  /// What quantizing produces for a layer. `model.layers` stands for the ends of the model.
  [[nodiscard]] std::vector<Stage> stages(const Architecture& model, Index layer) const;
  /// The grid that the most weights are on.
  [[nodiscard]] std::optional<Grid> usual_grid(const Architecture& model) const;
  /// Whether some stage has a grid like that.
  [[nodiscard]] bool any_grid(const std::function<bool(const Grid&)>& is_like) const;
  /// The mean width of the codes, over the weights that are quantized.
  [[nodiscard]] double mean_bits(const Architecture& model) const;
  /// The first layer with each combination of a kind and grids. Together they need as much memory as all layers do.
  [[nodiscard]] std::vector<Index> distinct_layers(const Architecture& model) const;
  /// The layout that goes with Architecture::with_layers.
  [[nodiscard]] QuantizationLayout with_layers(std::span<const Index> chosen) const;
};

void to_json(OrderedJson& json, const QuantizationLayout& layout);
void from_json(const OrderedJson& json, QuantizationLayout& layout);

}  // namespace gptq
