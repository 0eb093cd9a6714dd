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

}  // namespace

void factor_panel(DeviceView tile, DeviceView below) {
  const Eigen::LLT<Eigen::MatrixXd> cholesky(mapped(tile).cast<double>());
  if (cholesky.info() != Eigen::Success) {
    *tile.at<float>(0, 0) = NAN;
    return;
  }
  mapped(tile) = cholesky.matrixLLT().cast<float>();
  if (below.empty()) return;

  // Inverting the small tile in fp64 turns the long triangular solve into a product, which runs at full speed.
  RowMajor inverse = cholesky.matrixL().solve(Eigen::MatrixXd::Identity(tile.rows, tile.rows)).cast<float>();
  for (const Range rows : pieces_of({0, below.rows}, 4096)) {
    RowMajor unsolved = mapped(below.row_block(rows));
    multiply({.a = view_of(unsolved), .b = view_of(inverse), .c = below.row_block(rows), .transpose_b = true});
  }
}

}  // namespace gptq::cpu
