#pragma once

#include "kernels/gptq/factor.h"

namespace gptq {

/// What the solver knows of each input, laid out as its kernels want it. A *row* is a position in the sweep, which
/// runs from the last row to the first.
struct SweepOrder {
  /// With no factor, the rows are the inputs in their own order. Empty `input_scales` mean channel scales of one.
  SweepOrder(Backend& backend, const Factor* factor, Grid grid, Index inputs, std::span<const float> input_scales,
             bool scales_wait);

  std::vector<std::int32_t> group_of_row;
  DeviceMatrix order;  ///< The original input of each row, as in Sweep.
  DeviceMatrix groups;
  DeviceMatrix channel_scales;
  DeviceMatrix pivots;
  /// The rows of each group in turn, as in ScaleSearch. Where scales wait for the sweep, they are simply the rows.
  DeviceMatrix members;
  DeviceMatrix costs;
  DeviceMatrix groups_by_input;  ///< Each input's group, as in Packed.
};

}  // namespace gptq
