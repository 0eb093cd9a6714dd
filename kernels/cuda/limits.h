#pragma once

// The sizes that CUDA's libraries take, and how products are cut to fit them. Nothing here needs CUDA, so the rehearsal
// holds a job against the same limits on any machine.

#include <functional>
#include <limits>
#include <vector>

#include "kernels/core/operations.h"

namespace gptq::cuda {

/// cuBLAS and cuSOLVER take sides and strides as ints. Some of their kernels index a whole operand with one, so no
/// operand is let span more elements than this either.
inline constexpr Index kLargestInt = std::numeric_limits<int>::max();

/// Calls `visit` with products that together make `whole`, in none of which an operand spans more than `most` elements.
void for_each_piece(const Product& whole, const std::function<void(const Product&)>& visit, Index most = kLargestInt);

/// Backend::accumulate_gram as products.
std::vector<Product> gram_strips(DeviceView x, DeviceView h, Precision precision);

/// These throw an Error that names the call and the limit that it passes.
void check_limits(const Product& piece);
void check_panel_limits(DeviceView tile, DeviceView below);
/// For one side of a transfer, or a matrix that is cleared.
void check_pitch(Index rows, Index row_bytes, Index stride_bytes);

}  // namespace gptq::cuda
