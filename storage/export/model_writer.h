#pragma once

#include <deque>

#include "storage/tensors/model_weights.h"
#include "storage/tensors/safetensors.h"

namespace gptq {

/// Writes the loadable model. Layers go into their shards as they finish, out of sight in `staging`, so that little
/// is left to do at the end. The folder looks like a model only once it is one.
class ModelWriter final : private TensorSink {
 public:
  ModelWriter(const ModelWeights& source, QuantizationLayout layout, std::unique_ptr<PackedFormat> format,
              const fs::path& staging, Index shard_limit = 4 * kGiB);

  [[nodiscard]] const ModelWeights& source() const { return source_; }
  [[nodiscard]] const PackedFormat& format() const { return *format_; }
  /// The size of all the model's tensors.
  [[nodiscard]] Index bytes() const;

  /// The weights and zeros that have been written: for each quantized module by its name, and for each float tensor.
  struct Count {
    Index values = 0;
    Index zeros = 0;
  };
  [[nodiscard]] const std::map<std::string, Count>& counts() const { return counts_; }

  /// Call it once for each layer, and for the ends as in QuantizationLayout::stages, from one thread at a time. It
  /// folds the stages' channel scales in place.
  void write_layer(Index layer, std::span<const HostStage> stages);

  /// Adds what is taken over from the source, and `documents` by their names. Moves it all into `output` as
  /// publish_folder does, with `job` for the manifest.
  void finish(const Config& config, const std::map<std::string, std::string>& documents, const OrderedJson& job,
              const fs::path& output);

 private:
  [[nodiscard]] TensorTable layer_tensors(Index layer) const;
  [[nodiscard]] TensorTable other_tensors() const;
  void add_shard(TensorTable tensors);
  void write(const std::string& name, HostView rows, Index offset) override;
  void count_floats(const std::string& name, HostView values);
  void write_floats(const std::string& name, HostView matrix);
  void write_matrix(const StoredMatrix& stored, HostView weights);
  void write_stage(const std::string& prefix, const HostStage& tensors, bool rewritten);
  void copy_unwritten(const TensorTable& tensors);
  void name_shards();
  void write_config(const Config& config) const;

  const ModelWeights& source_;
  QuantizationLayout layout_;
  std::unique_ptr<PackedFormat> format_;
  fs::path staging_;
  std::deque<SafetensorsWriter> shards_;
  std::map<std::string, const SafetensorsWriter*> shard_of_;
  std::set<std::string> written_;
  std::map<std::string, Count> counts_;
};

}  // namespace gptq
