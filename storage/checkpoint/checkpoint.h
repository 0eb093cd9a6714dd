#pragma once

#include <functional>
#include <optional>

#include "model/description/stage_tensors.h"
#include "storage/checkpoint/job_record.h"
#include "storage/io/folder_lock.h"

namespace gptq {

/// The write-once HDF5 files under an output folder's `checkpoint/`. docs/checkpoints.md describes them.
/// The layer after a model's last stands for its ends, as in QuantizationLayout::stages.
class Checkpoint {
 public:
  /// Changes nothing. Throws an InputError if the folder holds anything but a job of ours.
  explicit Checkpoint(const fs::path& output);

  [[nodiscard]] const fs::path& output() const { return output_; }
  [[nodiscard]] const fs::path& folder() const { return folder_; }
  /// The size of the layers that it holds now.
  [[nodiscard]] Index bytes() const;
  /// The host of a job that is working on it.
  [[nodiscard]] std::optional<std::string> holder() const;

  /// The job on record. Layers can be read from then on. A damaged record is named in the log, and counts as missing.
  std::optional<JobRecord> recall();

  /// Makes the folder, and keeps other jobs out of it for as long as this object lives.
  void lock();
  /// Records the job, unless it is on record already, and deletes the record and states of any sensitivity pass. Throws
  /// an InputError if what is there belongs to another job.
  void begin(const JobRecord& job);

  void write_layer(Index layer, std::span<const HostStage> stages, const OrderedJson& report) const;
  /// Reads a layer into `stages` and returns its report, or nothing if the layer is not there. A damaged file is named
  /// in the log, and counts as missing.
  [[nodiscard]] std::optional<OrderedJson> read_layer(Index layer, std::span<const HostStage> stages) const;
  void read_stage(const HostStage& target) const;
  /// Deletes this layer, and all that was computed from it.
  void discard_from(Index layer) const;

  /// A new file for the hidden states at the input of a layer. It is filled and closed, and then kept in place of any
  /// others.
  [[nodiscard]] Hdf5File draft_states(Index layer) const;
  void keep_states(Index layer) const;
  void discard_states() const;
  /// The last layer with states that `verify` reads without a DamagedFile, or zero.
  [[nodiscard]] Index newest_states(const std::function<void(const Hdf5File&)>& verify) const;
  [[nodiscard]] Hdf5File open_states(Index layer) const;

 private:
  /// The layer numbers of the files of one kind, highest first.
  [[nodiscard]] std::vector<Index> numbers_of(std::string_view kind) const;
  [[nodiscard]] fs::path file_of(std::string_view kind, Index number) const;
  [[nodiscard]] Hdf5File create_draft(const fs::path& path, std::optional<Index> layer) const;
  [[nodiscard]] Hdf5File open_checked(std::string_view kind, Index layer) const;
  void publish_draft(const fs::path& path) const;
  void check_unrecorded_work(const JobRecord& job) const;
  void record(const JobRecord& job) const;
  void discard(std::string_view states) const;

  fs::path output_;
  fs::path folder_;
  std::optional<FolderLock> lock_;
  std::string fingerprint_;
  std::string_view states_;  // the kind of the hidden states' files: a sensitivity pass has its own
};

}  // namespace gptq
