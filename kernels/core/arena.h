#pragma once

#include <map>

#include "kernels/core/integers.h"

namespace gptq {

/// Hands out offsets into one block of memory, lowest gap first. The same requests always get the same offsets,
/// so a rehearsal's peak is exactly what the real run needs.
class Arena {
 public:
  /// Throws when no gap below the capacity is large enough.
  Index take(Index bytes);
  void give_back(Index offset);

  /// Starts over with another capacity. Everything must have been given back.
  void reset(Index capacity);

  [[nodiscard]] Index peak() const { return peak_; }

  static constexpr Index kAlignment = 256;

 private:
  std::map<Index, Index> taken_;  // offset to end
  std::map<Index, Index> gaps_;   // end to offset
  Index capacity_ = 0;
  Index peak_ = 0;
};

}  // namespace gptq
