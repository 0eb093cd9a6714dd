#pragma once

// Each Backend operation, written against a Probe: which values its operands may hold, and how a part of its result is
// computed by itself. The arguments are those of the operation.

#include "kernels/conformance/spot_check.h"

namespace gptq::conformance::probes {

void zero(Probe& probe, DeviceView target);
void copy(Probe& probe, DeviceView source, DeviceView target);
void transpose(Probe& probe, DeviceView source, DeviceView order, DeviceView target);
void blend(Probe& probe, const Blend& terms);
void add_column_squares(Probe& probe, DeviceView x, DeviceView sums);
void count_magnitudes(Probe& probe, DeviceView x, DeviceView counts);
void round_inputs(Probe& probe, const InputRounding& rounding);
void multiply(Probe& probe, const Product& product);
void multiply_thin(Probe& probe, const ThinProduct& product);
void accumulate_gram(Probe& probe, DeviceView x, DeviceView h, Precision precision);

void gather_rows(Probe& probe, DeviceView table, DeviceView ids, DeviceView target);
void add_rows(Probe& probe, DeviceView source, DeviceView ids, DeviceView shares, DeviceView target);
void add_bias(Probe& probe, DeviceView bias, DeviceView x);
void normalize(Probe& probe, const Normalization& norm, DeviceView x, DeviceView y);
void activate(Probe& probe, Activation function, DeviceView x, DeviceView factors, DeviceView y);
void gather_columns(Probe& probe, DeviceView source, DeviceView order, DeviceView target);
void convolve(Probe& probe, const Convolution& convolution);
void recur(Probe& probe, const RecurrenceBlock& block);
void split_heads(Probe& probe, DeviceView qkv, DeviceView rotary, const Heads& heads);
void merge_heads(Probe& probe, const Heads& heads, DeviceView y);
void softmax(Probe& probe, DeviceView x, float scale, const KeyMask& mask, DeviceView y);
void sample(Probe& probe, DeviceView logits, float scale, DeviceView uniforms, DeviceView tokens);
void score(Probe& probe, DeviceView logits, DeviceView reference, DeviceView targets, DeviceView scores);

void gather_block(Probe& probe, const Reordering& matrix, Index row, Index col, DeviceView target);
void factor_panel(Probe& probe, DeviceView tile, DeviceView below);
void choose_scales(Probe& probe, const ScaleSearch& search);
void choose_pruned(Probe& probe, const Pruning& pruning);
void sweep(Probe& probe, const Sweep& block);
void pack(Probe& probe, DeviceView codes, int bits, DeviceView words);
void dequantize(Probe& probe, const DevicePacked& packed, Grid grid, DeviceView target);

}  // namespace gptq::conformance::probes
