#pragma once

#include "coordinator/job/background.h"
#include "coordinator/job/session.h"
#include "coordinator/job/stop_requests.h"
#include "storage/checkpoint/checkpoint.h"
#include "worker/quantize/layer_loop.h"

namespace gptq {

/// What the ranks do between two layers: they stop if one was asked to, and now and then save their hidden states, so
/// that a resume replays little. The states go through the root and are kept by sample, for any number of ranks.
class SavedActivations final : public ActivationCheckpoints {
 public:
  /// One pass through the layers.
  struct Pass {
    const QuantizeJob& job;
    StreamSpecs streams;
    /// Called on all ranks before a stop. Finishes other writing, and returns how far the job is.
    std::function<std::string(Index layer)> on_stop;
  };

  /// Only the root has the checkpoint. Without it there, nothing is saved.
  SavedActivations(const Session& session, const StopRequests& stop, const Checkpoint* checkpoint, Pass pass);

  /// The host memory that saving needs on each rank.
  static Index host_bytes(const Resources& resources, const Architecture& model, const StreamSpecs& streams);
  /// The last layer for which the checkpoint has sound states, or zero.
  static Index newest(const Checkpoint& checkpoint, const Architecture& model, const StreamSpecs& streams);

  void restore(Index layer, Streams& streams) override;
  void reach(Index layer, Streams& streams) override;

 private:
  /// The tokens of a chunk, on the root and on the rank that owns them, and each of its samples' name and rows.
  struct Parcel {
    int owner;
    HostView rows;
    std::vector<std::pair<std::string, HostView>> samples;
  };

  [[nodiscard]] bool is_worth_saving(bool stopping);
  void save(Index layer, Streams& streams);
  /// Calls `visit` with the pass over each stream's residual, and each of its parcels.
  void for_each_parcel(Streams& streams, Access access,
                       const std::function<void(ChunkPass&, const Parcel&)>& visit) const;
  /// Runs `step`. Saving is only an aid, so a failure ends the saving and not the job.
  void attempt(const std::function<void()>& step);

  const Session& session_;
  const StopRequests& stop_;
  const Checkpoint* checkpoint_;
  Pass pass_;
  Index width_;
  Index bytes_ = 0;
  double cost_seconds_;
  double last_saved_ = seconds_now();
  bool failed_ = false;
  std::future<void> keeping_;
  Background disk_{1};
};

}  // namespace gptq
