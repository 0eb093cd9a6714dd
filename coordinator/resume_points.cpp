#include "coordinator/resume_points.h"

#include <spdlog/spdlog.h>

namespace gptq {
namespace {

constexpr double kShareOfTime = 0.03;
constexpr double kAssumedBytesPerSecond = 1e9;  // until one saving has been timed
constexpr double kLeastCostSeconds = 0.002;
constexpr double kMostSecondsWhenStopping = 5;

constexpr std::array<std::string_view, kStreams> kStreamNames{"calibration", "calibration_original", "held_out",
                                                              "held_out_original"};

std::string dataset_of(std::size_t stream, Index sample) {
  return fmt::format("{}.{}", kStreamNames[stream], sample);
}

Index tallest_chunk(const DeviceTraits& traits, const QuantizeJob& job) {
  if (!job.recipe.calibrates) return 0;
  return std::max({traits.chunk_tokens, longest_of(job.samples), longest_of(job.held_out)});
}

}  // namespace

ResumePoints::ResumePoints(const Session& session, const QuantizeJob& job, const StopRequests& stop,
                           const Checkpoint* checkpoint, Spiller* spiller, Index disk_reserve)
    : session_(session),
      job_(job),
      stop_(stop),
      checkpoint_(checkpoint),
      spiller_(spiller),
      disk_reserve_(disk_reserve) {
  for (std::size_t stream = 0; stream < kStreams; ++stream) {
    if (const Samples* samples = job.samples_of(stream))
      bytes_ += token_count(*samples) * job.model.hidden * size_of(DType::f32);
  }
  cost_seconds_ = std::max(static_cast<double>(bytes_) / kAssumedBytesPerSecond, kLeastCostSeconds);
}

Index ResumePoints::host_bytes(const Resources& resources, const QuantizeJob& job) {
  return tallest_chunk(resources.traits, job) * job.model.hidden * size_of(DType::f32);
}

Index ResumePoints::newest(const Checkpoint& checkpoint, const QuantizeJob& job) {
  return checkpoint.newest_states([&](const Hdf5File& file) {
    for (std::size_t stream = 0; stream < kStreams; ++stream) {
      const Samples* samples = job.samples_of(stream);
      for (Index sample = 0; samples != nullptr && sample < std::ssize(*samples); ++sample)
        file.read_matrix(dataset_of(stream, sample),
                         host_matrix(DType::f32, std::ssize((*samples)[sample]), job.model.hidden));
    }
  });
}

void ResumePoints::for_each_parcel(std::size_t stream, HostView buffer,
                                   const std::function<void(const Parcel&)>& visit) const {
  const World& world = session_.world;
  const Samples& samples = *job_.samples_of(stream);
  for (int owner = 0; owner < world.size(); ++owner) {
    if (!world.is_root() && owner != world.rank()) continue;
    for (const Chunk& chunk :
         make_chunks(samples, Communicator(owner, world.size()), session_.resources.traits.chunk_tokens)) {
      Parcel parcel{owner, buffer.top(std::ssize(chunk.tokens))};
      Range rows;
      for (const Index sample : chunk.samples) {
        rows = {rows.end, rows.end + std::ssize(samples[sample])};
        parcel.samples.emplace_back(dataset_of(stream, sample), buffer.row_block(rows));
      }
      visit(parcel);
    }
  }
}

void ResumePoints::restore(Index layer, Streams& streams) {
  const World& world = session_.world;
  const HostMatrix buffer = host_matrix(DType::f32, tallest_chunk(session_.resources.traits, job_), job_.model.hidden);
  std::optional<Hdf5File> file;
  if (world.is_root() && bytes_ > 0) file.emplace(checkpoint_->open_states(layer));
  for (std::size_t stream = 0; stream < kStreams; ++stream) {
    auto& states = streams[stream];
    if (!states) continue;
    ChunkPass residual = states->pass(kResidual, job_.model.hidden, Access::write);
    for_each_parcel(stream, buffer, [&](const Parcel& parcel) {
      if (file) {
        for (const auto& [name, rows] : parcel.samples) file->read_matrix(name, rows);
      } else {
        world.receive(parcel.rows.span(), 0);
      }
      if (parcel.owner != world.rank()) return world.send(parcel.rows.span(), parcel.owner);
      session_.rank.backend->upload(parcel.rows, residual.next());
    });
    residual.finish();
  }
  last_saved_ = seconds_now();
}

void ResumePoints::reach(Index layer, Streams& streams) {
  const std::string reason = stop_.agree();
  const bool stopping = !reason.empty();
  if (stopping && spiller_ != nullptr) spiller_->drain();
  if (session_.from_root([&] { return is_worth_saving(stopping); })) save(layer, streams);
  if (!stopping) return;
  if (keeping_.valid()) attempt([&] { keeping_.get(); });
  throw Stopped("Stopped for {} with {} of {} layers done. The same command resumes.", reason,
                std::max(layer, job_.replayed.end), job_.model.layers);
}

bool ResumePoints::is_worth_saving(bool stopping) {
  const bool due = stopping ? cost_seconds_ < kMostSecondsWhenStopping
                            : (seconds_now() - last_saved_) * kShareOfTime > cost_seconds_;
  if (!due || bytes_ == 0) return false;
  if (keeping_.valid()) {
    if (!stopping && keeping_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return false;
    attempt([&] { keeping_.get(); });
  }
  return !failed_ && static_cast<Index>(fs::space(checkpoint_->folder()).available) >
                         bytes_ + disk_reserve_ - 2 * checkpoint_->bytes();
}

void ResumePoints::save(Index layer, Streams& streams) {
  const World& world = session_.world;
  const double start = seconds_now();
  const HostMatrix buffer = host_matrix(DType::f32, tallest_chunk(session_.resources.traits, job_), job_.model.hidden);
  std::optional<Hdf5File> file;
  if (world.is_root()) attempt([&] { file.emplace(checkpoint_->draft_states(layer)); });
  for (std::size_t stream = 0; stream < kStreams; ++stream) {
    auto& states = streams[stream];
    if (!states) continue;
    ChunkPass residual = states->pass(kResidual, job_.model.hidden, Access::read);
    for_each_parcel(stream, buffer, [&](const Parcel& parcel) {
      if (parcel.owner == world.rank()) {
        session_.rank.backend->download(residual.next(), parcel.rows);
      } else {
        world.receive(parcel.rows.span(), parcel.owner);
      }
      if (!world.is_root()) return world.send(parcel.rows.span(), 0);
      for (const auto& sample : parcel.samples)
        attempt([&] { file.value().write_matrix(sample.first, sample.second); });
    });
  }
  if (!world.is_root()) return;
  attempt([&] {
    file.value().close();
    keeping_ = disk_.post([this, layer] { checkpoint_->keep_states(layer); });
  });
  last_saved_ = seconds_now();
  cost_seconds_ = std::max(last_saved_ - start, kLeastCostSeconds);
}

void ResumePoints::attempt(const std::function<void()>& step) {
  if (failed_) return;
  try {
    step();
  } catch (const std::runtime_error& error) {
    spdlog::warn("{}. The job goes on without saving hidden states.", error.what());
    failed_ = true;
    checkpoint_->discard_states();
  }
}

}  // namespace gptq
