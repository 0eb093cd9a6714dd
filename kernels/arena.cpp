#include "kernels/arena.h"

#include "kernels/error.h"

namespace gptq {

Index Arena::take(Index bytes) {
  const Index size = round_up(std::max<Index>(bytes, 1), kAlignment);
  Index offset = 0;
  for (const auto& [begin, end] : taken_) {
    if (begin - offset >= size) break;
    offset = end;
  }
  if (size > capacity_ - offset) {
    throw Error("out of device memory: {} more bytes do not fit in the {} that were planned", size, capacity_);
  }
  taken_[offset] = offset + size;
  peak_ = std::max(peak_, offset + size);
  return offset;
}

void Arena::reset(Index capacity) {
  if (!taken_.empty()) throw Error("device memory was reserved again while {} matrices are in use", taken_.size());
  capacity_ = capacity;
  peak_ = 0;
}

}  // namespace gptq
