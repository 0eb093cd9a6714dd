#pragma once

#include "kernels/core/backend.h"

namespace gptq {

/// Notices values that would be infinite in float16, the type in which servers often run a quantized model.
class Float16Range {
 public:
  explicit Float16Range(Backend& backend);

  /// Looks at more values, without waiting for the device.
  void note(DeviceView values);
  /// Whether any value that was noted so far is beyond the range.
  [[nodiscard]] bool was_exceeded() const;

 private:
  Backend& backend_;
  DeviceMatrix squares_;  // one infinite value makes its column's sum infinite
};

}  // namespace gptq
