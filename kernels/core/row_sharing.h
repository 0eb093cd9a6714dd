#pragma once

#include "kernels/core/matrix.h"

namespace gptq {

/// All that the arithmetic knows about ranks: each computes a share of a matrix's rows, then they swap.
/// This base class is a rank on its own.
class RowSharing {
 public:
  virtual ~RowSharing() = default;

  [[nodiscard]] virtual int rank() const { return 0; }
  [[nodiscard]] virtual int size() const { return 1; }

  /// The contiguous matrix has `size()` equal blocks of rows. Every rank's own block is copied to all the others.
  virtual void all_gather(DeviceView /*matrix*/) {}
};

}  // namespace gptq
