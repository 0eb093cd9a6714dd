#include "kernels/core/arena.h"

#include <algorithm>
#include <utility>

#include "kernels/core/error.h"

namespace gptq {

Index Arena::take(Index bytes) {
  const Index size = round_up(std::max<Index>(bytes, 1), kAlignment);
  const auto gap = std::ranges::find_if(gaps_, [&](const auto& free) { return free.first - free.second >= size; });
  if (gap == gaps_.end())
    throw Error("out of device memory: {} more bytes do not fit in the {} that were planned", size, capacity_);
  const Index offset = std::exchange(gap->second, gap->second + size);
  if (gap->second == gap->first) gaps_.erase(gap);
  taken_[offset] = offset + size;
  peak_ = std::max(peak_, offset + size);
  return offset;
}

void Arena::give_back(Index offset) {
  const Index end = taken_.extract(offset).mapped();
  const auto before = gaps_.extract(offset);
  const auto after = gaps_.upper_bound(end);
  (after != gaps_.end() && after->second == end ? after->second : gaps_[end]) = before ? before.mapped() : offset;
}

void Arena::reset(Index capacity) {
  if (!taken_.empty()) throw Error("device memory was reserved again while {} matrices are in use", taken_.size());
  capacity_ = capacity;
  gaps_ = {{capacity, 0}};
  peak_ = 0;
}

}  // namespace gptq
