#pragma once

#include "kernels/gptq/factor.h"

namespace gptq {

/// What the solver knows of each input, laid out as its kernels want it. A *row* is a position in the sweep, which
/// runs from the last row to the first.
struct SweepOrder {
  /// With no factor the rows are the inputs as they come. No `input_steps` means all ones.
  SweepOrder(Backend& backend, const Factor* factor, Grid grid, Index inputs, std::span<const float> input_steps,
             bool scales_wait);

  std::vector<std::int32_t> group_of_row;
  DeviceMatrix order;  ///< By row, as in Sweep.
  DeviceMatrix groups;
  DeviceMatrix channel_scales;
  DeviceMatrix pivots;
  DeviceMatrix members;  ///< As in ScaleSearch. Where scales wait, they are simply the rows.
  DeviceMatrix costs;
  DeviceMatrix groups_by_input;  ///< As in Packed.
};

}  // namespace gptq
