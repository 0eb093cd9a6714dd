// Attention in one kernel, after FlashAttention-2 (Dao, 2023). A block takes some queries of one item and walks the
// keys in tiles, with a running maximum and sum for each row, so that no score ever leaves the registers.

#include <cuda_pipeline.h>

#include "kernels/cuda/device_code.cuh"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/warp_matrices.cuh"

namespace gptq::cuda {
namespace {

constexpr int kSquare = 8;  // the side of the tensor cores' unit, whose rows are 16 bytes
constexpr int kWarpRows = 2 * kSquare;
constexpr int kBlockRows = kBlock / kWarp * kWarpRows;
constexpr float kLog2OfE = 1.44269504F;
/// Where a row's maximum starts. It is finite, so that a tile with no visible key gives zeros and not NaN.
constexpr float kBelowAllScores = -1e30F;

template <class Half>
__device__ std::uint32_t pair_of(float first, float second) {
  std::uint32_t bits = 0;
  if constexpr (std::is_same_v<Half, __half>) {
    const __half2_raw pair = __floats2half2_rn(first, second);
    memcpy(&bits, &pair, sizeof bits);
  } else {
    const __nv_bfloat162_raw pair = __floats2bfloat162_rn(first, second);
    memcpy(&bits, &pair, sizeof bits);
  }
  return bits;
}

/// Over the four lanes that share a row.
template <class Combine>
__device__ float across_row(float value, Combine combine) {
  value = combine(value, __shfl_xor_sync(kAllLanes, value, 1));
  return combine(value, __shfl_xor_sync(kAllLanes, value, 2));
}

/// Keys or values in shared memory. Heads are padded with zeros to `Size`.
template <int Size>
struct Tile {
  static constexpr int kKeys = Size <= 128 ? 64 : 32;  // two tiles must fit in 48 KiB

  using Row = Bundle<std::uint16_t, kSquare>;  // of one square

  Row rows[kKeys][Size / kSquare + 1];  // the extra square avoids bank conflicts

  /// Starts to copy the rows of `item` from `first` on. Those past its end become zeros.
  __device__ void fetch(const DeviceView& item, int first) {
    constexpr int kRowsAtOnce = kBlock / (Size / kSquare);
    const int square = static_cast<int>(threadIdx.x) % (Size / kSquare);
#pragma unroll
    for (int turn = 0; turn < kKeys / kRowsAtOnce; ++turn) {
      const int key = turn * kRowsAtOnce + static_cast<int>(threadIdx.x) / (Size / kSquare);
      const Columns<kSquare> cols{Index{square} * kSquare};
      if (first + key < item.rows && cols.first < item.cols) {
        __pipeline_memcpy_async(&rows[key][square], &bundle_at<std::uint16_t>(item, first + key, cols), sizeof(Row));
      } else {
        rows[key][square] = {};
      }
    }
    __pipeline_commit();
  }
};

/// After this, the tile that was last fetched is whole, and no warp still reads the other.
__device__ void await_tile() {
  __pipeline_wait_prior(0);
  __syncthreads();
}

/// A warp's 16 queries. Each lane has a share of two rows, the `half`th of which is in entries 2 · half and the next.
template <class Half, int Size>
struct Queries {
  static constexpr int kKeys = Tile<Size>::kKeys;

  int lane = static_cast<int>(threadIdx.x % kWarp);
  int own_col = lane % 4 * 2;
  std::uint32_t queries[Size / 16][4];
  float scores[kKeys / kSquare][4];
  float sums[Size / kSquare][4] = {};
  float largest[2] = {kBelowAllScores, kBelowAllScores};
  float total[2] = {};

  /// Calls `visit(pair of entries in `rows`, square, half)` for the lane's entries that exist.
  template <class Visit>
  __device__ void for_each_pair(const DeviceView& rows, Visit visit) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = half * kSquare + lane / 4;
      auto* pairs = rows.at<std::uint32_t>(row, own_col);
#pragma unroll
      for (int square = 0; square < Size / kSquare; ++square)
        visit(row < rows.rows && square * kSquare < rows.cols ? pairs + square * kSquare / 2 : nullptr, square, half);
    }
  }

  __device__ void read(const DeviceView& rows) {
    for_each_pair(rows, [&](const std::uint32_t* pair, int square, int half) {
      queries[square / 2][square % 2 * 2 + half] = pair != nullptr ? *pair : 0;
    });
  }

  __device__ void score(const Tile<Size>& keys) {
#pragma unroll
    for (int square = 0; square < kKeys / kSquare; ++square) {
      for (float& entry : scores[square]) entry = 0;
#pragma unroll
      for (int step = 0; step < Size / 16; step += 2) {
        std::uint32_t key[4];
        load_squares<false>(key, &keys.rows[square * kSquare + lane % kSquare][2 * step + lane / kSquare]);
        multiply_add<Half>(scores[square], queries[step], key[0], key[1]);
        multiply_add<Half>(scores[square], queries[step + 1], key[2], key[3]);
      }
    }
  }

  /// Replaces each score with `change(score, half, its key in the tile)`.
  template <class Change>
  __device__ void change_scores(Change change) {
#pragma unroll
    for (int square = 0; square < kKeys / kSquare; ++square) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        scores[square][i] = change(scores[square][i], i / 2, square * kSquare + own_col + i % 2);
    }
  }

  /// Turns the scores into weights, relative to the largest score so far.
  __device__ void weigh(float scale) {
    float highest[2] = {largest[0], largest[1]};
    change_scores([&](float entry, int half, int /*key*/) {
      highest[half] = fmaxf(highest[half], entry);
      return entry;
    });
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      highest[half] = across_row(highest[half], [](float a, float b) { return fmaxf(a, b); });
      const float shrink = power_of_two((largest[half] - highest[half]) * scale);
      largest[half] = highest[half];
      total[half] *= shrink;
#pragma unroll
      for (auto& square : sums) {
        square[2 * half] *= shrink;
        square[2 * half + 1] *= shrink;
      }
    }
    change_scores([&](float entry, int half, int /*key*/) {
      const float weight = power_of_two((entry - largest[half]) * scale);
      total[half] += weight;
      return weight;
    });
  }

  __device__ void add(const Tile<Size>& values) {
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
      const auto& left = scores[2 * step];
      const auto& right = scores[2 * step + 1];
      const std::uint32_t weights[4] = {pair_of<Half>(left[0], left[1]), pair_of<Half>(left[2], left[3]),
                                        pair_of<Half>(right[0], right[1]), pair_of<Half>(right[2], right[3])};
#pragma unroll
      for (int square = 0; square < Size / kSquare; square += 2) {
        std::uint32_t value[4];
        load_squares<true>(value, &values.rows[step * 16 + lane % 16][square + lane / 16]);
        multiply_add<Half>(sums[square], weights, value[0], value[1]);
        multiply_add<Half>(sums[square + 1], weights, value[2], value[3]);
      }
    }
  }

  __device__ void write(const DeviceView& rows) {
    for (float& sum : total) sum = 1 / across_row(sum, [](float a, float b) { return a + b; });
    for_each_pair(rows, [&](std::uint32_t* pair, int square, int half) {
      if (pair != nullptr)
        *pair = pair_of<Half>(sums[square][2 * half] * total[half], sums[square][2 * half + 1] * total[half]);
    });
  }
};

template <class Half, int Size>
__global__ void __launch_bounds__(kBlock, Size <= 64 ? 2 : 1) attention_kernel(Attending call, unsigned items) {
  constexpr int kKeys = Tile<Size>::kKeys;
  __shared__ Tile<Size> keys;
  __shared__ Tile<Size> values;

  // The last positions see the most keys, so their blocks start first.
  const Index item = blockIdx.x % items;
  const KeyMask mask = call.mask({item, item + 1}, {0, call.heads.length});
  const auto rows = static_cast<int>(mask.rows_per_item);
  const int block_row = (ceil_div(rows, kBlockRows) - 1 - blockIdx.x / items) * kBlockRows;
  const int warp_row = block_row + static_cast<int>(threadIdx.x / kWarp) * kWarpRows;
  const auto keys_of = [&](int row) { return mask.visible_keys(row < rows ? row : rows - 1); };
  const auto begin = static_cast<int>(keys_of(block_row).begin);
  const auto end = static_cast<int>(keys_of(block_row + kBlockRows - 1).end);
  const Range cached{item * call.heads.capacity, item * call.heads.capacity + end};
  keys.fetch(call.heads.keys.row_block(cached), begin);

  const DeviceView own = call.heads.queries.row_block({item * rows + warp_row, (item + 1) * rows});
  Queries<Half, Size> warp;
  warp.read(own);
  int first_visible[2];
  int end_of_visible[2];
  const float* bias[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = warp_row + half * kSquare + warp.lane / 4;
    first_visible[half] = static_cast<int>(keys_of(row).begin);
    end_of_visible[half] = static_cast<int>(keys_of(row).end);
    bias[half] = mask.bias_of(row < rows ? row : rows - 1);
  }

  for (int first = begin; first < end; first += kKeys) {
    await_tile();
    values.fetch(call.heads.values.row_block(cached), first);
    if (warp_row < rows) {
      warp.score(keys);
      if (call.cap > 0)
        warp.change_scores([&](float score, int /*half*/, int /*key*/) { return capped(score, call.cap); });
      if (bias[0] != nullptr || first < first_visible[1] || first + kKeys > end_of_visible[0]) {
        warp.change_scores([&](float score, int half, int key) {
          if (first + key < first_visible[half] || first + key >= end_of_visible[half]) return -INFINITY;
          return bias[half] == nullptr ? score : score + bias[half][first + key];
        });
      }
      warp.weigh(call.scale * kLog2OfE);
    }
    await_tile();
    if (first + kKeys < end) keys.fetch(call.heads.keys.row_block(cached), first + kKeys);
    if (warp_row < rows) warp.add(values);
  }
  warp.write(own);
}

template <class Half>
auto kernel_for(Index head_size) {
  return head_size <= 64    ? attention_kernel<Half, 64>
         : head_size <= 128 ? attention_kernel<Half, 128>
                            : attention_kernel<Half, kLargestFusedHead>;
}

}  // namespace

void attend(cudaStream_t stream, const Attending& call) {
  const Heads& heads = call.heads;
  const Index size = heads.layout.head_size;
  launch(stream, heads.queries.type == DType::f16 ? kernel_for<__half>(size) : kernel_for<__nv_bfloat16>(size),
         heads.items() * ceil_div(heads.length * heads.layout.group(), kBlockRows), kBlock, call,
         static_cast<unsigned>(heads.items()));
}

}  // namespace gptq::cuda
