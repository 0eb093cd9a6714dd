#pragma once

#include <functional>
#include <set>

#include "model/stage_tensors.h"
#include "model/tokens.h"
#include "storage/weights/tensor_store.h"

namespace gptq {

Config read_config(ModelFiles& files);

/// The type that the config says the weights have, for when they are not at hand.
DType declared_type(const Config& config);

/// Pieces of reading that may run in any order, on any threads.
using Reads = std::vector<std::function<void()>>;

/// A model's tensors as its architecture needs them. Wherever a layer is named, `model.layers` stands for the head.
class ModelWeights {
 public:
  /// Checks every name, type and shape against the config. `grid` is that of a quantized model.
  ModelWeights(ModelFiles& files, Architecture model, std::optional<Grid> grid);

  [[nodiscard]] const Architecture& model() const { return model_; }
  [[nodiscard]] const TensorStore& store() const { return store_; }
  /// The type of the float matrices, or f32 if they differ, and the layers' grid.
  [[nodiscard]] WeightForm form() const { return {type_.value_or(DType::f32), grid_}; }

  /// The embedding's tensor if the head is tied to it. A tied model may store a head too, which counts if it differs.
  [[nodiscard]] std::string head_tensor() const;

  /// One row for each of `tokens`, which are sorted.
  void read_embedding(std::span<const Token> tokens, HostView target) const;
  void read_vectors(Index layer, const Stage& stage, const HostStage& target) const;
  [[nodiscard]] Reads matrix_reads(Index layer, const Stage& stage, const HostStage& target) const;

 private:
  void expect(const std::string& name, const Shape& shape, std::optional<DType> type = {});
  void expect_matrix(const std::string& name, const Shape& shape);
  void expect_stage(Index layer, const Stage& stage);
  void refuse_strays() const;
  void read_packed(const std::string& module, Index inputs, const HostPackedView& target) const;

  Architecture model_;
  TensorStore store_;
  std::optional<Grid> grid_;
  std::optional<DType> type_;
  std::set<std::string> expected_;
};

}  // namespace gptq
