#pragma once

#include <optional>

#include "model/architecture.h"
#include "model/tokens.h"
#include "storage/file.h"

namespace gptq {

class Hdf5File;

/// One quantized layer on the host: for each stage, its packed linears side by side, and the damping that was used.
struct QuantizedLayer {
  std::vector<HostPacked> stages;
  std::vector<float> damping;
};

/// The write-once HDF5 files under an output folder's `checkpoint/`. docs/checkpoints.md describes them.
class Checkpoint {
 public:
  /// Changes nothing. Throws an InputError if the folder holds anything but a job of ours.
  explicit Checkpoint(const fs::path& output);

  [[nodiscard]] const fs::path& folder() const { return folder_; }
  /// Of the files that it holds now.
  [[nodiscard]] Index bytes() const;

  /// The calibration tokens of an earlier run of this job, if one got that far. `settings` is everything that decides
  /// the result, under names fit for a message. An earlier job with other settings is an InputError.
  [[nodiscard]] std::optional<Samples> recall(const Json& settings) const;

  /// Makes the folder, and keeps other jobs out of it for as long as this object lives.
  void lock();
  /// Records the job, unless it is on record already. Layers can be read and written from then on.
  void begin(const Json& settings, const Samples& samples);

  void write_layer(Index layer, const std::vector<Stage>& stages, const QuantizedLayer& result) const;
  /// False if the layer is not there. A damaged file is named in the log, and counts as missing.
  bool read_layer(Index layer, const std::vector<Stage>& stages, QuantizedLayer& result) const;
  void read_stage(Index layer, const Stage& stage, const HostPackedView& target) const;

 private:
  [[nodiscard]] fs::path layer_file(Index layer) const;
  void check_origin(const Hdf5File& file, Index layer) const;

  fs::path output_;
  fs::path folder_;
  std::optional<File> lock_;
  std::string fingerprint_;
};

/// Tells one set of samples from another.
std::string digest_of(const Samples& samples);

}  // namespace gptq
