#pragma once

// Our own kernels, with the contracts of the Backend operations of the same names. Each queues one launch.

#include <cuda_runtime_api.h>

#include "kernels/core/operations.h"

namespace gptq::cuda {

/// Copies between matrices of one type, bit for bit.
void copy(cudaStream_t stream, DeviceView source, DeviceView target);
void convert(cudaStream_t stream, DeviceView source, DeviceView target);
void transpose(cudaStream_t stream, DeviceView source, DeviceView order, DeviceView target);
void blend(cudaStream_t stream, const Blend& terms);
void add_column_squares(cudaStream_t stream, DeviceView x, DeviceView sums);
void count_magnitudes(cudaStream_t stream, DeviceView x, DeviceView counts);
void gather_rows(cudaStream_t stream, DeviceView table, DeviceView ids, DeviceView target);
void add_rows(cudaStream_t stream, DeviceView source, DeviceView ids, DeviceView shares, DeviceView target);
void add_bias(cudaStream_t stream, DeviceView bias, DeviceView x);
void activate(cudaStream_t stream, Activation function, DeviceView x, DeviceView factors, DeviceView y);
void gather_columns(cudaStream_t stream, DeviceView source, DeviceView order, DeviceView target);
void convolve(cudaStream_t stream, const Convolution& call);
void split_heads(cudaStream_t stream, DeviceView qkv, DeviceView rotary, const Heads& heads);
void merge_heads(cudaStream_t stream, const Heads& heads, DeviceView y);

void normalize(cudaStream_t stream, const Normalization& norm, DeviceView x, DeviceView y);
void recur(cudaStream_t stream, const RecurrenceBlock& block);
void round_inputs(cudaStream_t stream, const InputRounding& rounding);
void softmax(cudaStream_t stream, DeviceView x, float scale, const KeyMask& mask, DeviceView y);
void sample(cudaStream_t stream, DeviceView logits, float scale, DeviceView uniforms, DeviceView tokens);
void score(cudaStream_t stream, DeviceView logits, DeviceView reference, DeviceView targets, DeviceView scores);

void multiply_thin(cudaStream_t stream, const ThinProduct& product);

void gather_block(cudaStream_t stream, const Reordering& matrix, Index row, Index col, DeviceView target);
/// Clears the tile above its diagonal. Its first entry becomes a NaN unless cuSOLVER's `status`, on the device, is
/// zero.
void finish_tile(cudaStream_t stream, const int* status, DeviceView tile);
void choose_scales(cudaStream_t stream, const ScaleSearch& search);
void choose_pruned(cudaStream_t stream, const Pruning& pruning);
void sweep(cudaStream_t stream, const Sweep& block);
void pack(cudaStream_t stream, DeviceView codes, int bits, DeviceView words);
void dequantize(cudaStream_t stream, const DevicePacked& packed, Grid grid, DeviceView target);

}  // namespace gptq::cuda
