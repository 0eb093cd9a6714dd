#pragma once

// The CPU's inner loops, compiled for each instruction set and chosen at run time. Each call does one task's worth of
// work on the calling thread; the back end spreads the tasks over the cores.

#include "kernels/core/integers.h"
#include "kernels/core/operations.h"

namespace gptq::cpu {

struct RowKernels {
  void (*convert_row)(const std::byte* source, DType from, std::byte* target, DType to, Index count);
  void (*transpose)(DeviceView source, DeviceView order, DeviceView target, Range target_cols);
  void (*blend)(const Blend& blend, Index row);
  void (*add_column_squares)(DeviceView x, DeviceView sums);
  void (*count_magnitudes)(DeviceView x, DeviceView counts);
  void (*round_inputs)(const InputRounding& rounding, Index row);
  void (*add_bias)(DeviceView bias, DeviceView x, Index row);
  void (*normalize)(const Normalization& norm, DeviceView x, DeviceView y, Index row);
  void (*activate)(Activation function, DeviceView x, DeviceView factors, DeviceView y, Index row);
  void (*gather_columns)(DeviceView source, DeviceView order, DeviceView target, Index row);
  void (*convolve)(const Convolution& convolution, Index row);
  void (*recur)(const RecurrenceBlock& item);
  void (*split_heads)(DeviceView qkv, DeviceView rotary, const Heads& heads, Index token);
  void (*softmax)(DeviceView x, float scale, const KeyMask& mask, DeviceView y, Index row);
  void (*sample)(DeviceView logits, float scale, DeviceView uniforms, DeviceView tokens, Index row);
  void (*score)(DeviceView logits, DeviceView reference, DeviceView targets, DeviceView scores, Index row);
  const char* instruction_set;
};

struct SolverKernels {
  /// These three take the kOutputPadding outputs from `first_output` on.
  void (*choose_scales)(const ScaleSearch& search, Index group, Index first_output);
  void (*choose_pruned)(const Pruning& pruning, Index run, Index first_output);
  void (*sweep)(const Sweep& block, Index first_output);
  void (*round_row)(const Sweep& block, Index row);
  void (*pack)(DeviceView codes, int bits, DeviceView words, Index word_row);
  void (*dequantize)(const DevicePacked& packed, Grid grid, DeviceView target, Index input);
};

/// Computes one strip of a thin product's outputs.
using ThinKernel = void (*)(const ThinProduct& product, Index strip);

/// One tile of an int16 Product, which is not subtracted and whose b is not transposed. With `only_upper`, what is left
/// below c's diagonal is unspecified.
using Int16Kernel = void (*)(const Product& product, bool only_upper);

RowKernels row_kernels();
/// The int16 kernel for this CPU. Null where floats are as quick.
Int16Kernel int16_kernel();
ThinKernel thin_kernel();
SolverKernels solver_kernels();

}  // namespace gptq::cpu
