#pragma once

#include "coordinator/session.h"
#include "coordinator/spiller.h"
#include "coordinator/stop_requests.h"

namespace gptq {

/// What the ranks do between two layers: they stop if one was asked to, and now and then save their hidden states, so
/// that a resume replays little. The states go through the root and are kept by sample, for any number of ranks.
class ResumePoints final : public Waypoints {
 public:
  /// Only the root has the checkpoint and the spiller. `disk_reserve` is what must stay free for the model.
  ResumePoints(const Session& session, const QuantizeJob& job, const StopRequests& stop, const Checkpoint* checkpoint,
               Spiller* spiller, Index disk_reserve);

  /// What each rank needs for it.
  static Index host_bytes(const Resources& resources, const QuantizeJob& job);
  /// The last layer for which the checkpoint has sound states, or zero.
  static Index newest(const Checkpoint& checkpoint, const QuantizeJob& job);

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
  void for_each_parcel(std::size_t stream, HostView buffer, const std::function<void(const Parcel&)>& visit) const;
  /// Saving is only an aid, so a failure ends it and not the job.
  void attempt(const std::function<void()>& step);

  const Session& session_;
  const QuantizeJob& job_;
  const StopRequests& stop_;
  const Checkpoint* checkpoint_;
  Spiller* spiller_;
  Index disk_reserve_;
  Index bytes_ = 0;
  double cost_seconds_;
  double last_saved_ = seconds_now();
  bool failed_ = false;
  std::future<void> keeping_;
  Background disk_{1};
};

}  // namespace gptq
