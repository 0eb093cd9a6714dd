#pragma once

// The check that a job on a GPU starts with. The job's rehearsal lists its operations, at their real shapes, types,
// strides and places in memory. Each then runs on the device on made-up values, and parts of its result are computed
// again on the CPU back end, which the conformance checks hold against float64.

#include <functional>
#include <map>

#include "kernels/core/backend.h"

namespace gptq::conformance {

/// What an operand is filled with: whole numbers from `low` to `high`, times `unit`. Every float type holds the default
/// ones, and short sums of them are exact, so both back ends round them alike.
struct Values {
  Index low = -32;
  Index high = 32;
  float unit = 1.0F / 16;
  bool distinct = false;  ///< For one row of indices.

  static Values indices_below(Index count) { return {0, count - 1, 1, true}; }
};

/// How far a result may be from the CPU's, beyond the rounding to its type.
struct Tolerance {
  double relative = 1e-3;  ///< Of the entry's size plus the typical size.
  double absolute = 0;
  double misses = 0;  ///< The share of entries that may be further off, where a near tie can fall either way.
};

inline constexpr Tolerance kExactly{.relative = 0};

/// What an operation's call is written against, so that the one text serves to measure its operands, to fill them, to
/// compute parts of the result on the CPU, and to compute all of it on the device.
class Probe {
 public:
  virtual ~Probe() = default;

  /// To make the call on.
  virtual Backend& backend() = 0;
  /// Whether this is the CPU's turn.
  [[nodiscard]] virtual bool is_partial() const { return false; }
  /// All of [0, count). On the CPU's turn it is up to `size` of that: the start, the end, or from a multiple of `size`.
  virtual Range part(Index count, Index /*size*/) { return {0, count}; }

  /// These take a view of the rehearsal's, and give the one to pass to `backend()`.
  DeviceView in(DeviceView view, Values values = {}) { return view.empty() ? view : operand(view, values, {}); }
  DeviceView out(DeviceView view, Tolerance tolerance = {}, Values before = {}) {
    return view.empty() ? view : operand(view, before, tolerance);
  }

 private:
  /// Only a result has a tolerance.
  virtual DeviceView operand(DeviceView view, Values values, std::optional<Tolerance> tolerance) = 0;
};

/// The different calls that a job makes. Of those with the same options and types, and sides within a factor of four of
/// each other, the largest stands for all.
class CallList {
 public:
  struct Call {
    std::string_view operation;
    std::function<void(Probe&)> run;
    std::string operands;  ///< Their types and shapes, for messages.
    Index elements = 0;
  };

  /// `options` are the arguments, beside the operands, that choose which code runs.
  void add(std::string_view operation, std::initializer_list<Index> options, std::function<void(Probe&)> run);
  void merge(const CallList& other);

  /// By a name that is equal for calls of one kind.
  [[nodiscard]] const std::map<std::string, Call>& calls() const { return calls_; }

 private:
  std::map<std::string, Call> calls_;
};

/// Throws an Error that names the operation, its operands and the first wrong entry. The device must have reserved as
/// much as the rehearsal took, and hold no matrices. `cpu` may be the same back end.
void spot_check(Backend& device, Backend& cpu, const CallList::Call& call);

}  // namespace gptq::conformance
