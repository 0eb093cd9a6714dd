#include "kernels/cpu/panel.h"

#include <Eigen/Cholesky>
#include <cmath>

#include "kernels/cpu/products.h"

namespace gptq::cpu {
namespace {

using RowMajor = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Mapped = Eigen::Map<RowMajor, Eigen::Unaligned, Eigen::OuterStride<>>;

Mapped mapped(DeviceView view) {
  return {view.at<float>(0), view.rows, view.cols, Eigen::OuterStride<>(view.stride)};
}

DeviceView view_of(RowMajor& matrix) {
  return {reinterpret_cast<std::byte*>(matrix.data()), DType::f32, matrix.rows(), matrix.cols(), matrix.cols()};
}

/// rows = rows · inverseᵀ
void apply_inverse(RowMajor& inverse, DeviceView rows) {
  for (const Range piece : pieces_of({0, rows.rows}, 8192)) {
    RowMajor before = mapped(rows.row_block(piece));
    multiply({.a = view_of(before), .b = view_of(inverse), .c = rows.row_block(piece), .transpose_b = true});
  }
}

}  // namespace

// A strip of columns at a time. Only each strip's small square is factored and inverted by Eigen, in fp64 and on one
// thread. Everything else is then a product, which runs on all of them.
void factor_panel(DeviceView tile, DeviceView below) {
  constexpr Index kColumnsAtOnce = 64;
  for (const Range strip : pieces_of({0, tile.cols}, kColumnsAtOnce)) {
    for (const DeviceView rows : {tile.row_block({strip.begin, tile.rows}), below}) {
      if (rows.empty()) continue;
      multiply({.a = rows.col_block({0, strip.begin}),
                .b = tile.block(strip, {0, strip.begin}),
                .c = rows.col_block(strip),
                .transpose_b = true,
                .update = Update::subtract});
    }
    const Eigen::LLT<Eigen::MatrixXd> cholesky(mapped(tile.block(strip, strip)).cast<double>());
    if (cholesky.info() != Eigen::Success) {
      *tile.at<float>(0, 0) = NAN;
      return;
    }
    mapped(tile.block(strip, strip)) = cholesky.matrixL().toDenseMatrix().cast<float>();
    mapped(tile.block(strip, {strip.end, tile.cols})).setZero();
    RowMajor inverse = cholesky.matrixL().solve(Eigen::MatrixXd::Identity(strip.size(), strip.size())).cast<float>();
    apply_inverse(inverse, tile.block({strip.end, tile.rows}, strip));
    if (!below.empty()) apply_inverse(inverse, below.col_block(strip));
  }
}

}  // namespace gptq::cpu
