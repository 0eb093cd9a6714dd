#include "kernels/cuda/limits.h"

#include "kernels/core/error.h"
#include "kernels/core/integers.h"

namespace gptq::cuda {
namespace {

/// cuBLAS spreads a batch over the third dimension of a grid.
constexpr Index kLargestBatch = 65535;
/// cudaDeviceProp::memPitch, on every card that CUDA 12 runs on.
constexpr Index kLargestPitch = kLargestInt;

/// From an operand's first element to its last, over the whole batch.
Index span_of(DeviceView operand, Index batch = 1, Index step = 0) {
  return operand.empty() ? 0 : ((batch - 1) * step + operand.rows - 1) * operand.stride + operand.cols;
}

/// Cut at a multiple of 256 where there is room, which keeps both halves aligned for tensor cores.
std::array<Range, 2> halves_of(Index count) {
  const Index unit = count > 512 ? 256 : 1;
  return {share_of(count, 0, 2, unit), share_of(count, 1, 2, unit)};
}

void check_operand(std::string_view call, DeviceView operand, Index span) {
  if (operand.empty()) return;
  if (operand.stride < operand.cols || operand.stride > kLargestInt || span > kLargestInt) {
    throw Error("{} cannot take a matrix of {} x {} with a stride of {}: it spans {} elements, and the limit is {}",
                call, operand.rows, operand.cols, operand.stride, std::max(span, operand.stride), kLargestInt);
  }
}

}  // namespace

void for_each_piece(const Product& whole, const std::function<void(const Product&)>& visit, Index most) {
  const auto is_long = [&](DeviceView operand, Index step) {
    return (operand.rows > 1 || whole.batch > 1) && span_of(operand, whole.batch, step) > most;
  };
  const bool long_a = is_long(whole.a, whole.a_step);
  const bool long_b = is_long(whole.b, whole.b_step);
  const bool long_c = is_long(whole.c, whole.c_step);
  if (!long_a && !long_b && !long_c && whole.batch <= kLargestBatch) return visit(whole);

  // Only fewer rows shorten an operand, so the cut follows the side of the product that its rows run along.
  const Range items{0, whole.batch};
  const Range rows{0, whole.c.rows};
  const Range cols{0, whole.c.cols};
  if (whole.batch > 1) {
    for (const Range half : halves_of(whole.batch)) for_each_piece(whole.part(half, rows, cols), visit, most);
  } else if (long_c || (long_a && !whole.transpose_a)) {
    for (const Range half : halves_of(rows.end)) for_each_piece(whole.part(items, half, cols), visit, most);
  } else if (long_b && whole.transpose_b) {
    for (const Range half : halves_of(cols.end)) for_each_piece(whole.part(items, rows, half), visit, most);
  } else {
    for (const Range half : halves_of(whole.depth())) {
      Product piece = whole;
      piece.a = whole.transpose_a ? whole.a.row_block(half) : whole.a.col_block(half);
      piece.b = whole.transpose_b ? whole.b.col_block(half) : whole.b.row_block(half);
      if (half.begin > 0 && whole.update == Update::assign) piece.update = Update::add;
      for_each_piece(piece, visit, most);
    }
  }
}

// Tensor cores have no SYRK, so the triangle is cut into strips. Each wastes half of its square on the diagonal, but
// must be tall enough to fill the GPU.
std::vector<Product> gram_strips(DeviceView x, DeviceView h, Precision precision) {
  const Product gram{.a = x, .b = x, .c = h, .transpose_a = true, .update = Update::add, .precision = precision};
  std::vector<Product> strips;
  for (const Range rows : pieces_of({0, h.rows}, h.rows > 16384 ? 2048 : 1024))
    strips.push_back(gram.part({0, 1}, rows, {rows.begin, h.cols}));
  return strips;
}

void check_limits(const Product& piece) {
  check_operand("cuBLAS's product", piece.a, span_of(piece.a, piece.batch, piece.a_step));
  check_operand("cuBLAS's product", piece.b, span_of(piece.b, piece.batch, piece.b_step));
  check_operand("cuBLAS's product", piece.c, span_of(piece.c, piece.batch, piece.c_step));
}

void check_panel_limits(DeviceView tile, DeviceView below) {
  check_operand("cuSOLVER's Cholesky factorization", tile, span_of(tile));
  check_operand("cuBLAS's triangular solve", below, span_of(below));
}

void check_pitch(Index rows, Index row_bytes, Index stride_bytes) {
  if (rows > 1 && stride_bytes != row_bytes && (stride_bytes < row_bytes || stride_bytes > kLargestPitch)) {
    throw Error("CUDA cannot copy or clear rows of {} bytes that are {} apart: the limit is {}", row_bytes,
                stride_bytes, kLargestPitch);
  }
}

}  // namespace gptq::cuda
