#pragma once

#include <string>

namespace gptq {

/// A connection between the ranks' devices that works in the background, and so can fail or hang with no call to report
/// it. Any thread may call.
class Link {
 public:
  virtual ~Link() = default;

  /// Why it has failed, or nothing.
  [[nodiscard]] virtual std::string fault() const = 0;
  /// Ends the collectives that are still running, which would otherwise hold the device.
  virtual void abort() = 0;
};

}  // namespace gptq
