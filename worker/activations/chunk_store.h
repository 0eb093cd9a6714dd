#pragma once

#include <array>
#include <limits>

#include "kernels/core/backend.h"
#include "storage/io/file.h"

namespace gptq {

/// Where a rank's activations wait: the first chunks on the device, the next in host memory, the rest on disk.
/// It decides the time that a job takes, and never its result.
struct Placement {
  Index device_chunks = std::numeric_limits<Index>::max();
  Index host_chunks = 0;
  fs::path scratch;  ///< Empty in a rehearsal, which touches no disk.
};

/// One chunk comes up to the device and one goes down while a third is worked on.
inline constexpr std::size_t kChunkSlots = 3;

/// A matrix with a row for each of a rank's tokens, kept in chunks. ChunkPass reads and writes it.
class ChunkStore {
 public:
  /// `chunks` are consecutive ranges of rows.
  ChunkStore(Backend& backend, DType type, std::vector<Range> chunks, Index width, const Placement& placement);

  [[nodiscard]] const std::vector<Range>& chunks() const { return chunks_; }

 private:
  friend class ChunkPass;

  Backend& backend_;
  std::vector<Range> chunks_;
  DeviceMatrix on_device_;
  HostMatrix on_host_;
  std::optional<File> on_disk_;
  std::array<HostMatrix, kChunkSlots> disk_buffers_;
};

enum class Access : std::uint8_t { read, write, update };

/// Visits every chunk of a store in order, on the device. Chunks that live elsewhere pass through slots.
class ChunkPass {
 public:
  /// The rows are `width` wide, which may be less than the store has room for.
  ChunkPass(ChunkStore& store, Index width, Access access);

  DeviceView next();
  /// Waits until the written chunks are back in the store. Call it after the last chunk of a pass that writes.
  void finish();

 private:
  struct Slot {
    DeviceMatrix device;
    std::optional<Index> unwritten;  ///< A chunk that has yet to reach the disk.
    std::unique_ptr<Transfer> transfer;
  };

  [[nodiscard]] bool is_away(Index chunk) const;
  [[nodiscard]] bool is_on_disk(Index chunk) const;
  [[nodiscard]] Index disk_offset(Index chunk) const;
  Slot& slot_of(Index chunk) { return slots_[chunk % kChunkSlots]; }
  DeviceView device_view(Index chunk);
  [[nodiscard]] HostView host_view(Index chunk) const;

  void fetch(Index chunk);
  void put_back(Index chunk);
  void settle(Slot& slot);

  ChunkStore& store_;
  Index width_;
  Access access_;
  Index current_ = -1;
  std::array<Slot, kChunkSlots> slots_;
};

}  // namespace gptq
