#include "worker/activations/chunk_store.h"

#include <utility>

namespace gptq {

ChunkStore::ChunkStore(Backend& backend, DType type, std::vector<Range> chunks, Index width, const Placement& placement)
    : backend_(backend), chunks_(std::move(chunks)) {
  const Index count = std::ssize(chunks_);
  const auto rows_of_first = [&](Index first) { return first == 0 ? 0 : chunks_[first - 1].end; };
  const Index on_device = std::min(placement.device_chunks, count);
  const Index in_memory = on_device + std::min(placement.host_chunks, count - on_device);
  on_device_ = backend.allocate_operand(type, rows_of_first(on_device), width);
  on_host_ = backend.allocate_host(type, rows_of_first(in_memory) - on_device_.rows, width);
  if (in_memory < count && !placement.scratch.empty()) on_disk_.emplace(File::anonymous(placement.scratch));

  // Pinning memory is too slow to do for every pass.
  Index tallest = 0;
  for (Index chunk = in_memory; chunk < count; ++chunk) tallest = std::max(tallest, chunks_[chunk].size());
  for (HostMatrix& buffer : disk_buffers_) buffer = backend.allocate_host(type, tallest, width);
}

ChunkPass::ChunkPass(ChunkStore& store, Index width, Access access) : store_(store), width_(width), access_(access) {
  Index tallest = 0;
  for (Index chunk = 0; chunk < std::ssize(store.chunks_); ++chunk) {
    if (is_away(chunk)) tallest = std::max(tallest, store.chunks_[chunk].size());
  }
  // As wide as the store, because libraries choose their kernel, and so their rounding, by the stride too.
  for (Slot& slot : slots_)
    slot.device = store.backend_.allocate_operand(store.on_device_.type, tallest, store.on_device_.cols);
  fetch(0);
}

bool ChunkPass::is_away(Index chunk) const {
  return chunk >= 0 && chunk < std::ssize(store_.chunks_) && store_.chunks_[chunk].begin >= store_.on_device_.rows;
}

bool ChunkPass::is_on_disk(Index chunk) const {
  return is_away(chunk) && disk_offset(chunk) >= 0;
}

Index ChunkPass::disk_offset(Index chunk) const {
  return (store_.chunks_[chunk].begin - store_.on_device_.rows - store_.on_host_.rows) * store_.on_device_.row_bytes();
}

DeviceView ChunkPass::device_view(Index chunk) {
  const Range rows = store_.chunks_[chunk];
  return (is_away(chunk) ? slot_of(chunk).device.top(rows.size()) : store_.on_device_.row_block(rows))
      .col_block({0, width_});
}

HostView ChunkPass::host_view(Index chunk) const {
  const Range rows = store_.chunks_[chunk];
  const Index first = rows.begin - store_.on_device_.rows;
  const HostView room = is_on_disk(chunk) ? store_.disk_buffers_[chunk % kChunkSlots].top(rows.size())
                                          : store_.on_host_.row_block({first, first + rows.size()});
  return room.reshaped(rows.size(), width_);
}

DeviceView ChunkPass::next() {
  put_back(current_++);
  fetch(current_ + 1);
  if (is_away(current_)) {
    if (access_ == Access::write)
      settle(slot_of(current_));
    else
      slot_of(current_).transfer->precede_later_work();
  }
  return device_view(current_);
}

void ChunkPass::finish() {
  put_back(current_);
  for (Slot& slot : slots_) settle(slot);
}

void ChunkPass::fetch(Index chunk) {
  if (access_ == Access::write || !is_away(chunk)) return;
  settle(slot_of(chunk));
  if (is_on_disk(chunk) && store_.on_disk_) {
    store_.on_disk_->read(disk_offset(chunk), host_view(chunk).span());
    if (is_on_disk(chunk + 1)) store_.on_disk_->prefetch(disk_offset(chunk + 1), host_view(chunk + 1).bytes());
  }
  slot_of(chunk).transfer = store_.backend_.upload(host_view(chunk), device_view(chunk));
}

void ChunkPass::put_back(Index chunk) {
  if (access_ == Access::read || !is_away(chunk)) return;
  slot_of(chunk).transfer = store_.backend_.download(device_view(chunk), host_view(chunk));
  if (is_on_disk(chunk) && store_.on_disk_) slot_of(chunk).unwritten = chunk;
}

void ChunkPass::settle(Slot& slot) {
  slot.transfer.reset();
  if (const auto chunk = std::exchange(slot.unwritten, std::nullopt))
    store_.on_disk_.value().write(disk_offset(*chunk), host_view(*chunk).span());
}

}  // namespace gptq
