#include "coordinator/job/saved_activations.h"

#include <ranges>

#include <spdlog/spdlog.h>

#include "coordinator/plan/quantize_plan.h"

namespace gptq {
namespace {

constexpr double kShareOfTime = 0.03;
constexpr double kAssumedBytesPerSecond = 1e9;  // until one saving has been timed
constexpr double kLeastCostSeconds = 0.002;
constexpr double kMostSecondsWhenStopping = 5;

/// Of samples that are alike, the first stands for all.
Index stored_count(const StreamSpec& stream) {
  return stream.samples == nullptr ? 0 : stream.alike ? 1 : std::ssize(*stream.samples);
}

std::string dataset_of(const StreamSpec& stream, Index sample) {
  return fmt::format("{}.{}", stream.name, stream.alike ? 0 : sample);
}

Index tallest_chunk(const DeviceTraits& traits, const StreamSpecs& streams) {
  Index tallest = 0;
  for (const StreamSpec& stream : streams) {
    if (stream.samples != nullptr) tallest = std::max({tallest, traits.chunk_tokens, longest_of(*stream.samples)});
  }
  return tallest;
}

}  // namespace

SavedActivations::SavedActivations(const Session& session, const StopRequests& stop, const Checkpoint* checkpoint,
                                   Pass pass)
    : session_(session),
      stop_(stop),
      checkpoint_(checkpoint),
      pass_(std::move(pass)),
      width_(pass_.job.model.residual_width()) {
  for (const StreamSpec& stream : pass_.streams) {
    if (stream.samples != nullptr) bytes_ += token_count(*stream.samples) * width_ * size_of(DType::f32);
  }
  cost_seconds_ = std::max(static_cast<double>(bytes_) / kAssumedBytesPerSecond, kLeastCostSeconds);
}

Index SavedActivations::host_bytes(const Resources& resources, const Architecture& model, const StreamSpecs& streams) {
  return tallest_chunk(resources.traits, streams) * model.residual_width() * size_of(DType::f32);
}

Index SavedActivations::newest(const Checkpoint& checkpoint, const Architecture& model, const StreamSpecs& streams) {
  return checkpoint.newest_states([&](const Hdf5File& file) {
    for (const StreamSpec& stream : streams) {
      for (Index sample = 0; sample < stored_count(stream); ++sample)
        file.read_matrix(dataset_of(stream, sample),
                         host_matrix(DType::f32, std::ssize((*stream.samples)[sample]), model.residual_width()));
    }
  });
}

void SavedActivations::for_each_parcel(Streams& streams, Access access,
                                       const std::function<void(ChunkPass&, const Parcel&)>& visit) const {
  const World& world = session_.world;
  const DeviceTraits& traits = session_.resources.traits;
  const HostMatrix buffer = host_matrix(DType::f32, tallest_chunk(traits, pass_.streams), width_);
  for (auto [states, stream] : std::views::zip(streams, pass_.streams)) {
    if (!states) continue;
    ChunkPass residual = states->pass(kResidual, width_, access);
    for (int owner = 0; owner < (stream.alike && access == Access::read ? 1 : world.size()); ++owner) {
      if (!world.is_root() && owner != world.rank()) continue;
      for (const Chunk& chunk : stream.shape.chunks(*stream.samples, Communicator(owner, world.size()), traits)) {
        Parcel parcel{owner, buffer.top(std::ssize(chunk.tokens))};
        Range rows;
        for (const Index sample : chunk.samples) {
          rows = {rows.end, rows.end + std::ssize((*stream.samples)[sample])};
          parcel.samples.emplace_back(dataset_of(stream, sample), buffer.row_block(rows));
        }
        visit(residual, parcel);
      }
    }
    residual.finish();
  }
}

void SavedActivations::restore(Index layer, Streams& streams) {
  const World& world = session_.world;
  std::optional<Hdf5File> file;
  if (world.is_root() && bytes_ > 0) file.emplace(checkpoint_->open_states(layer));
  for_each_parcel(streams, Access::write, [&](ChunkPass& residual, const Parcel& parcel) {
    if (file) {
      for (const auto& [name, rows] : parcel.samples) file->read_matrix(name, rows);
    } else {
      world.receive(parcel.rows.span(), 0);
    }
    if (parcel.owner != world.rank()) return world.send(parcel.rows.span(), parcel.owner);
    session_.rank.backend->upload(parcel.rows, residual.next());
  });
  last_saved_ = seconds_now();
}

void SavedActivations::reach(Index layer, Streams& streams) {
  const std::string reason = stop_.agree();
  const bool stopping = !reason.empty();
  const std::string progress = stopping ? pass_.on_stop(layer) : "";
  if (session_.from_root([&] { return is_worth_saving(stopping); })) save(layer, streams);
  if (!stopping) return;
  if (keeping_.valid()) attempt([&] { keeping_.get(); });
  throw Stopped("Stopped for {} with {}. The same command resumes.", reason, progress);
}

bool SavedActivations::is_worth_saving(bool stopping) {
  const bool due = stopping ? cost_seconds_ < kMostSecondsWhenStopping
                            : (seconds_now() - last_saved_) * kShareOfTime > cost_seconds_;
  if (!due || bytes_ == 0 || checkpoint_ == nullptr) return false;
  if (keeping_.valid()) {
    if (!stopping && keeping_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return false;
    attempt([&] { keeping_.get(); });
  }
  return !failed_ && static_cast<Index>(fs::space(checkpoint_->folder()).available) >
                         bytes_ + output_bytes(pass_.job.model, pass_.job.layout) - 2 * checkpoint_->bytes();
}

void SavedActivations::save(Index layer, Streams& streams) {
  const World& world = session_.world;
  const double start = seconds_now();
  std::optional<Hdf5File> file;
  if (world.is_root()) attempt([&] { file.emplace(checkpoint_->draft_states(layer)); });
  for_each_parcel(streams, Access::read, [&](ChunkPass& residual, const Parcel& parcel) {
    if (parcel.owner == world.rank()) {
      session_.rank.backend->download(residual.next(), parcel.rows);
    } else {
      world.receive(parcel.rows.span(), parcel.owner);
    }
    if (!world.is_root()) return world.send(parcel.rows.span(), 0);
    for (const auto& sample : parcel.samples) attempt([&] { file.value().write_matrix(sample.first, sample.second); });
  });
  if (!world.is_root()) return;
  attempt([&] {
    file.value().close();
    keeping_ = disk_.post([this, layer] { checkpoint_->keep_states(layer); });
  });
  last_saved_ = seconds_now();
  cost_seconds_ = std::max(last_saved_ - start, kLeastCostSeconds);
}

void SavedActivations::attempt(const std::function<void()>& step) {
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
