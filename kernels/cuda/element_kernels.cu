// Kernels in which every element of the result stands alone.

#include "kernels/cuda/device_code.cuh"
#include "kernels/cuda/kernels.h"

namespace gptq::cuda {
namespace {

/// Through shared memory, so that writes are coalesced, and reads too where there is no `order`.
__global__ void transpose_kernel(DeviceView source, DeviceView order, DeviceView target, unsigned tiles_across) {
  __shared__ float tile[kWarp][kWarp + 1];  // the extra column avoids bank conflicts
  // Blocks that run together share source rows, which keeps reordered reads in the cache.
  const Index first_j = Index{blockIdx.x % tiles_across} * kWarp;
  const Index first_n = Index{blockIdx.x / tiles_across} * kWarp;
  const unsigned lane = threadIdx.x % kWarp;

  if (first_j + lane < target.rows) {
    const Index from = order.empty() ? first_j + lane : *order.at<std::int32_t>(0, first_j + lane);
    for (unsigned n = threadIdx.x / kWarp; n < kWarp; n += kBlock / kWarp) {
      tile[n][lane] = first_n + n < source.rows ? load(source, first_n + n, from) : 0;
    }
  }
  __syncthreads();
  for (unsigned j = threadIdx.x / kWarp; j < kWarp; j += kBlock / kWarp) {
    if (first_j + j < target.rows && first_n + lane < target.cols) {
      store(tile[lane][j], target, first_j + j, first_n + lane);
    }
  }
}

/// A block takes a warp's width of columns, and its warps take the rows in turn. The order of the sum is fixed.
__global__ void column_squares_kernel(DeviceView x, DeviceView sums) {
  __shared__ float partial[kBlock / kWarp][kWarp];
  const unsigned warp = threadIdx.x / kWarp;
  const unsigned lane = threadIdx.x % kWarp;
  const Index col = Index{blockIdx.x} * kWarp + lane;
  float sum = 0;
  for (Index row = warp; row < x.rows && col < x.cols; row += kBlock / kWarp) {
    const float value = load(x, row, col);
    sum = fmaf(value, value, sum);
  }
  partial[warp][lane] = sum;
  __syncthreads();
  if (warp > 0 || col >= x.cols) return;
  for (int other = 1; other < kBlock / kWarp; ++other) sum += partial[other][lane];
  *sums.at<float>(0, col) += sum;
}

/// One warp for each head of each token, so that the index arithmetic is done once for many elements.
template <class Function>
__global__ void head_kernel(unsigned count, unsigned kv_heads, unsigned members, Function function) {
  const unsigned head = blockIdx.x * (kBlock / kWarp) + threadIdx.x / kWarp;
  if (head < count) function(head / members / kv_heads, head / members % kv_heads, head % members, threadIdx.x % kWarp);
}

/// Calls `function(token, kv_head, member, lane)`.
template <class Function>
void for_each_head(cudaStream_t stream, const Heads& heads, Index members, Function function) {
  const Index count = heads.items() * heads.length * members;
  launch(stream, head_kernel<Function>, ceil_div(count, kBlock / kWarp), kBlock, static_cast<unsigned>(count),
         static_cast<unsigned>(heads.layout.kv_heads), static_cast<unsigned>(members), function);
}

template <class Bits>
void copy_as(cudaStream_t stream, DeviceView source, DeviceView target) {
  for_each_element(stream, target.rows, target.cols,
                   [=] __device__(Index row, Index col) { *target.at<Bits>(row, col) = *source.at<Bits>(row, col); });
}

}  // namespace

void copy(cudaStream_t stream, DeviceView source, DeviceView target) {
  const Index size = size_of(target.type);
  (size == 1   ? copy_as<std::uint8_t>
   : size == 2 ? copy_as<std::uint16_t>
               : copy_as<std::uint32_t>)(stream, source, target);
}

void convert(cudaStream_t stream, DeviceView source, DeviceView target) {
  for_each_element(stream, target.rows, target.cols,
                   [=] __device__(Index row, Index col) { store(load(source, row, col), target, row, col); });
}

void transpose(cudaStream_t stream, DeviceView source, DeviceView order, DeviceView target) {
  const Index tiles_across = ceil_div(target.rows, kWarp);
  launch(stream, transpose_kernel, tiles_across * ceil_div(target.cols, kWarp), kBlock, source, order, target,
         static_cast<unsigned>(tiles_across));
}

void blend(cudaStream_t stream, const Blend& terms) {
  for_each_element(stream, terms.a.rows, terms.a.cols, [=] __device__(Index row, Index col) {
    float value = load(terms.a, row, col);
    if (!terms.b.empty()) value = fmaf(load(terms.b, row, col), terms.factor, value);
    if (!terms.column_scales.empty()) value *= *terms.column_scales.at<float>(0, col);
    store(terms.cap > 0 ? capped(value, terms.cap) : value, terms.target, row, col);
  });
}

void add_column_squares(cudaStream_t stream, DeviceView x, DeviceView sums) {
  launch(stream, column_squares_kernel, ceil_div(x.cols, kWarp), kBlock, x, sums);
}

// A thread has a column and its bins to itself, so no count needs an atomic.
void count_magnitudes(cudaStream_t stream, DeviceView x, DeviceView counts) {
  for_each_element<1>(stream, 1, x.cols, [=] __device__(Index /*row*/, Index col) {
    for (Index row = 0; row < x.rows; ++row)
      ++*counts.at<float>(col, static_cast<Index>(magnitude_bin(load(x, row, col))));
  });
}

void gather_rows(cudaStream_t stream, DeviceView table, DeviceView ids, DeviceView target) {
  for_each_element(stream, target.rows, target.cols, [=] __device__(Index row, Index col) {
    store(load(table, *ids.at<std::int32_t>(0, row), col), target, row, col);
  });
}

void add_rows(cudaStream_t stream, DeviceView source, DeviceView ids, DeviceView shares, DeviceView target) {
  for_each_element(stream, source.rows, source.cols, [=] __device__(Index row, Index col) {
    *target.at<float>(*ids.at<std::int32_t>(0, row), col) += *shares.at<float>(0, row) * *source.at<float>(row, col);
  });
}

void add_bias(cudaStream_t stream, DeviceView bias, DeviceView x) {
  for_each_element(stream, x.rows, x.cols, [=] __device__(Index row, Index col) {
    store(load(x, row, col) + *bias.at<float>(0, col), x, row, col);
  });
}

void activate(cudaStream_t stream, Activation function, DeviceView x, DeviceView y) {
  for_each_element(stream, y.rows, y.cols, [=] __device__(Index row, Index col) {
    const float gate = x.cols > y.cols ? load(x, row, y.cols + col) : 1;
    store(activation_of(function, load(x, row, col)) * gate, y, row, col);
  });
}

void split_heads(cudaStream_t stream, DeviceView qkv, DeviceView rotary, const Heads& heads) {
  const Index group = heads.layout.group();
  for_each_head(stream, heads, group + 2, [=] __device__(Index token, Index kv_head, Index member, Index lane) {
    const Index size = heads.layout.head_size;
    const Index first = heads.layout.column(kv_head, member);
    const DeviceView target = heads.place(token, kv_head, member);
    const Index half = rotary.empty() || member > group ? 0 : rotary.cols / 2;
    for (Index i = 2 * half + lane; i < size; i += kWarp) store(load(qkv, token, first + i), target, 0, i);
    if (half == 0) return;
    const auto* angles = rotary.at<float>(heads.past + token % heads.length);
    for (Index i = lane; i < half; i += kWarp) {
      const float low = load(qkv, token, first + i);
      const float high = load(qkv, token, first + half + i);
      store(low * angles[i] - high * angles[half + i], target, 0, i);
      store(high * angles[i] + low * angles[half + i], target, 0, half + i);
    }
  });
}

void merge_heads(cudaStream_t stream, const Heads& heads, DeviceView y) {
  const Index group = heads.layout.group();
  for_each_head(stream, heads, group, [=] __device__(Index token, Index kv_head, Index member, Index lane) {
    const Index size = heads.layout.head_size;
    const DeviceView source = heads.place(token, kv_head, member);
    for (Index i = lane; i < size; i += kWarp)
      store(load(source, 0, i), y, token, (kv_head * group + member) * size + i);
  });
}

}  // namespace gptq::cuda
