#pragma once

#include <functional>
#include <set>

#include "model/description/stage_tensors.h"
#include "model/description/tokens.h"
#include "storage/formats/packed_format.h"

namespace gptq {

Config read_config(ModelFiles& files);

/// Whether the folder has layers in files of their own that read the model's last hidden states: those of
/// sentence-transformers, or a value head.
bool has_side_head(const ModelFiles& files);

/// The type that the config says the weights have, for when they are not at hand.
DType declared_type(const Config& config);

/// A model's tensors as its architecture needs them.
class ModelWeights {
 public:
  /// The source of a job is read as floats, whatever its files hold. A model that is run keeps its grids if they are
  /// ours.
  enum class Use : std::uint8_t { run, source };

  /// Checks every name, type and shape against the config.
  ModelWeights(ModelFiles& files, const Config& config, Use use = Use::run);

  [[nodiscard]] const Architecture& model() const { return model_; }
  [[nodiscard]] const TensorStore& store() const { return store_; }
  /// How the weights are stored. The type is that of the float matrices, or f32 if they differ.
  [[nodiscard]] const QuantizationLayout& layout() const { return layout_; }

  /// The embedding's tensor if the head is tied to it. A tied model may store a head too, which counts if it differs.
  [[nodiscard]] std::string head_tensor() const;

  /// The tensors that the architecture has no use for, such as a vision tower's or a second head's. They are carried
  /// over.
  [[nodiscard]] std::vector<std::string> other_tensors() const;

  /// Where a linear is, if it is stored as floats. A tied head may be absent from there: see `head_tensor`.
  [[nodiscard]] StoredMatrix locate(const Stage& stage, const Linear& linear) const;

  /// Reads the given rows, which are sorted, from one of Architecture::embeddings.
  void read_rows(const Stage& embedding, std::span<const Token> rows, HostView target) const;
  void read_vectors(const Stage& stage, HostView target) const;
  /// The reads that fill a stage's vectors and its matrix. `target` must outlive them.
  [[nodiscard]] Reads reads(const HostStage& target) const;

 private:
  void expect(const std::string& name, const TensorInfo& wanted);
  std::optional<Grid> expect_stage(const Stage& stage);
  [[nodiscard]] std::optional<Grid> grid_of(const Stage& stage) const;
  void refuse_strays() const;
  void read_packed(const HostStage& target) const;

  Architecture model_;
  std::unique_ptr<PackedFormat> format_;
  TensorStore store_;
  QuantizationLayout layout_;
  std::set<DType> matrix_types_;
  std::set<std::string> expected_;
};

}  // namespace gptq
