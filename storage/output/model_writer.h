#pragma once

#include <deque>

#include "storage/output/checkpoint.h"
#include "storage/weights/model_weights.h"
#include "storage/weights/safetensors.h"

namespace gptq {

/// Writes the loadable model. Layers go into their shards as they finish, out of sight in `staging`, so that little
/// is left to do at the end. The folder looks like a model only once it is one.
class ModelWriter {
 public:
  ModelWriter(const ModelWeights& source, Grid grid, const fs::path& staging, Index shard_limit = 4 * kGiB);

  /// Each layer once. One thread at a time.
  void write_layer(Index layer, const QuantizedLayer& result);

  /// Adds everything that is not quantized, and moves it all into `output`, config.json last.
  /// Returns the bytes of all tensors.
  Index finish(const Config& config, const fs::path& output);

 private:
  [[nodiscard]] TensorTable layer_tensors(Index layer) const;
  [[nodiscard]] TensorTable other_tensors() const;
  void add_shard(TensorTable tensors);
  void write_tensor(const std::string& name, HostView matrix) const;
  void copy_tensor(const std::string& name) const;

  const ModelWeights& source_;
  Grid grid_;
  fs::path staging_;
  std::deque<SafetensorsWriter> shards_;
  std::map<std::string, const SafetensorsWriter*> shard_of_;
};

/// The files that are copied into the output byte for byte: extra chat templates, and all at the top
/// but weights and hidden files.
std::vector<std::string> side_files(const ModelFiles& files);

}  // namespace gptq
