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

__device__ float times(float a, float b) {
  return a * b;
}

template <class Bits>
void copy_as(cudaStream_t stream, DeviceView source, DeviceView target) {
  for_each_bundle(stream, target, {source}, [=] __device__(Index row, auto cols) {
    bundle_at<Bits>(target, row, cols) = bundle_at<Bits>(source, row, cols);
  });
}

}  // namespace

void copy(cudaStream_t stream, DeviceView source, DeviceView target) {
  const Index size = size_of(target.type);
  (size == 1   ? copy_as<std::uint8_t>
   : size == 2 ? copy_as<std::uint16_t>
               : copy_as<std::uint32_t>)(stream, source, target);
}

void convert(cudaStream_t stream, DeviceView source, DeviceView target) {
  for_each_bundle(stream, target, {source},
                  [=] __device__(Index row, auto cols) { store(load(source, row, cols), target, row, cols); });
}

void transpose(cudaStream_t stream, DeviceView source, DeviceView order, DeviceView target) {
  const Index tiles_across = ceil_div(target.rows, kWarp);
  launch(stream, transpose_kernel, tiles_across * ceil_div(target.cols, kWarp), kBlock, source, order, target,
         static_cast<unsigned>(tiles_across));
}

void blend(cudaStream_t stream, const Blend& terms) {
  for_each_bundle(stream, terms.a, {terms.b, terms.column_scales, terms.target}, [=] __device__(Index row, auto cols) {
    auto values = load(terms.a, row, cols);
    if (!terms.b.empty())
      values = each([&](float a, float b) { return fmaf(b, terms.factor, a); }, values, load(terms.b, row, cols));
    if (!terms.column_scales.empty()) values = each(times, values, load(terms.column_scales, 0, cols));
    if (terms.cap > 0) values = each([&](float value) { return capped(value, terms.cap); }, values);
    store(values, terms.target, row, cols);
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
  for_each_bundle(stream, target, {table}, [=] __device__(Index row, auto cols) {
    store(load(table, *ids.at<std::int32_t>(0, row), cols), target, row, cols);
  });
}

void add_rows(cudaStream_t stream, DeviceView source, DeviceView ids, DeviceView shares, DeviceView target) {
  for_each_bundle(stream, source, {target}, [=] __device__(Index row, auto cols) {
    const float share = *shares.at<float>(0, row);
    const Index id = *ids.at<std::int32_t>(0, row);
    const auto add_share = [&](float value, float sum) { return fmaf(share, value, sum); };
    store(each(add_share, load(source, row, cols), load(target, id, cols)), target, id, cols);
  });
}

void add_bias(cudaStream_t stream, DeviceView bias, DeviceView x) {
  for_each_bundle(stream, x, {bias}, [=] __device__(Index row, auto cols) {
    store(each([](float a, float b) { return a + b; }, load(x, row, cols), load(bias, 0, cols)), x, row, cols);
  });
}

void activate(cudaStream_t stream, Activation function, DeviceView x, DeviceView factors, DeviceView y) {
  for_each_bundle(stream, y, {x, factors}, [=] __device__(Index row, auto cols) {
    auto values = each([&](float value) { return activation_of(function, value); }, load(x, row, cols));
    if (!factors.empty()) values = each(times, values, load(factors, row, cols));
    store(values, y, row, cols);
  });
}

void gather_columns(cudaStream_t stream, DeviceView source, DeviceView order, DeviceView target) {
  for_each_element(stream, target.rows, target.cols, [=] __device__(Index row, Index col) {
    const Index from = *order.at<std::int32_t>(0, col);
    store(from < 0 ? 0 : load(source, row, from), target, row, col);
  });
}

void convolve(cudaStream_t stream, const Convolution& call) {
  for_each_bundle(
      stream, call.y, {call.x, call.history, call.weights, call.bias}, [=] __device__(Index row, auto cols) {
        decltype(load(call.bias, 0, cols)) sums{};
        if (!call.bias.empty()) sums = load(call.bias, 0, cols);
        for (Index tap = 0; tap < call.weights.rows; ++tap)
          sums = each(MulAdd, load(call.input(row, tap), 0, cols), load(call.weights, tap, cols), sums);
        store(each([](float sum) { return activation_of(Activation::silu, sum); }, sums), call.y, row, cols);
      });
}

void split_heads(cudaStream_t stream, DeviceView qkv, DeviceView rotary, const Heads& heads) {
  const Index size = heads.layout.head_size;
  const Index group = heads.layout.group();
  const Index pairs = rotary.empty() ? 0 : rotary.cols / 2;
  for_each_bundle(stream, qkv, {heads.queries, heads.keys, heads.values, rotary.col_block({0, pairs})},
                  [=] __device__(Index token, auto cols) {
                    const Index kv_head = cols.first / size / (group + 2);
                    const Index member = cols.first / size % (group + 2);
                    const decltype(cols) own{cols.first % size};
                    const Index head = heads.layout.column(kv_head, member);
                    auto values = load(qkv, token, own + head);
                    if (member <= group && own.first < 2 * pairs) {
                      const bool is_low = own.first < pairs;
                      const auto pair = own + (is_low ? 0 : -pairs);
                      const Index position = heads.past + token % heads.length;
                      const auto turned = [&](float value, float other, float cosine, float sine) {
                        return value * cosine + (is_low ? -other : other) * sine;
                      };
                      values = each(turned, values, load(qkv, token, pair + (is_low ? head + pairs : head)),
                                    load(rotary, position, pair), load(rotary, position, pair + pairs));
                    }
                    store(values, heads.place(token, kv_head, member), 0, own);
                  });
}

void merge_heads(cudaStream_t stream, const Heads& heads, DeviceView y) {
  // The heads of one group follow each other on both sides.
  const Index width = heads.layout.group() * heads.layout.head_size;
  for_each_bundle(stream, y, {heads.queries}, [=] __device__(Index token, auto cols) {
    const decltype(cols) in_group{cols.first % width};
    store(load(heads.place(token, cols.first / width, 0), 0, in_group), y, token, cols);
  });
}

}  // namespace gptq::cuda
