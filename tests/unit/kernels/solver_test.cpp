#include "kernels/gptq/solver.h"

#include <Eigen/Dense>
#include <numeric>
#include <random>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/gptq/drift_correction.h"
#include "tests/support/files.h"

namespace gptq::test {
namespace {

using Doubles = Eigen::MatrixXd;
using Floats = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

HostView view_of(Floats& matrix) {
  return {reinterpret_cast<std::byte*>(matrix.data()), DType::f32, matrix.rows(), matrix.cols(), matrix.cols()};
}

class Solver : public testing::Test {
 protected:
  Solver() { backend_->reserve(64 * kMiB); }

  Doubles gaussian(Index rows, Index cols) {
    return Floats::NullaryExpr(rows, cols, [&] { return std::normal_distribution<float>()(random_); }).cast<double>();
  }

  /// Correlated channels of unequal size.
  Doubles hessian_of(Index tokens, Index n) {
    const Doubles x = (gaussian(tokens, n) + gaussian(tokens, 8) * gaussian(8, n)) *
                      gaussian(n, 1).array().exp().matrix().asDiagonal();
    return (x.transpose() * x).cast<float>().cast<double>();
  }

  DeviceMatrix put(const Doubles& matrix) {
    Floats floats = matrix.cast<float>();
    return backend_->copy_of(view_of(floats));
  }

  Doubles get(DeviceView matrix) {
    Floats floats(matrix.rows, matrix.cols);
    const DeviceMatrix widened = backend_->allocate(DType::f32, matrix.rows, matrix.cols);
    backend_->copy(matrix, widened);
    backend_->download(widened, view_of(floats));
    return floats.cast<double>();
  }

  Factor factor(const Doubles& hessian, Conditioning conditioning = {}) {
    return {*backend_, alone_, put(hessian.triangularView<Eigen::Upper>()), conditioning, "the stage"};
  }

  struct Solution {
    Doubles weights;  // [outputs, inputs]
    Doubles scales;   // [outputs, groups]
  };

  Solution solved(const Factor& factored, Grid grid, const Doubles& weights, Rounding rounding = {}) {
    const DeviceMatrix block =
        backend_->allocate(DType::u8, 1, DevicePacked::bytes(grid, weights.cols(), weights.rows()));
    const auto packed = DevicePacked::within(block, grid, weights.cols(), weights.rows());
    solve(*backend_, {put(weights), &factored}, grid, rounding, packed);
    const DeviceMatrix result = backend_->allocate(DType::f32, weights.cols(), weights.rows());
    backend_->dequantize(packed, grid, result);
    return {get(result).transpose(), get(packed.scales).transpose()};
  }

  std::unique_ptr<Backend> backend_ = make_cpu_backend(2);
  RowSharing alone_;
  std::mt19937 random_{3};  // NOLINT(bugprone-random-generator-seed)
};

double rounded(double weight, double scale, Grid grid) {
  return scale * std::clamp<double>(std::nearbyint(weight / scale), -grid.middle(), grid.middle() - 1);
}

/// GPTQ as the paper has it, on the inverse Hessian, with our damping, order and scales.
Doubles textbook_gptq(Doubles weights, Doubles hessian, const Doubles& scales, Grid grid) {
  std::vector<Index> order(hessian.rows());
  std::ranges::iota(order, 0);
  std::ranges::sort(order, std::greater(), [&](Index i) { return hessian(i, i); });
  const double median = hessian(order[(order.size() - 1) / 2], order[(order.size() - 1) / 2]);
  hessian.diagonal().array() += 0.1 * (hessian.diagonal().array() + 0.01 * median);

  Doubles inverse = hessian.inverse();
  Doubles result = weights;
  for (const Index j : order) {
    for (Index n = 0; n < weights.rows(); ++n)
      result(n, j) = rounded(weights(n, j), scales(n, j / grid.group_length(weights.cols())), grid);
    weights -= ((weights.col(j) - result.col(j)) / inverse(j, j) * inverse.row(j)).eval();
    inverse -= (inverse.col(j) / inverse(j, j) * inverse.row(j)).eval();
  }
  return result;
}

double loss(const Doubles& difference, const Doubles& hessian) {
  return (difference * hessian).cwiseProduct(difference).sum();
}

TEST_F(Solver, GivesTheCodesOfTheTextbookAlgorithm) {
  const Doubles hessian = hessian_of(600, 288);  // two panels and a part, the last with half a block
  const Doubles weights = gaussian(70, 288);
  const Factor factored = factor(hessian);
  for (const Grid grid : {Grid{2, 32}, {3, 96}, {4, 32}, {4, kPerRow}, {8, 32}}) {
    const Solution found = solved(factored, grid, weights);
    const Doubles wanted = textbook_gptq(weights, hessian, found.scales, grid);
    // A near tie that falls the other way in fp32 changes the rest of its row.
    EXPECT_GE(((found.weights - wanted).rowwise().norm().array() == 0).count(), grid.bits == 8 ? 60 : 68)
        << grid.bits << " bits";
    const Doubles plain = Doubles::NullaryExpr(70, 288, [&](Index n, Index k) {
      return rounded(weights(n, k), found.scales(n, k / grid.group_length(288)), grid);
    });
    EXPECT_LT(loss(weights - found.weights, hessian), 0.7 * loss(weights - plain, hessian)) << grid.bits << " bits";
  }
}

/// Algorithm 1 of the GPTQ paper, on the Cholesky factor of the inverse, with min-max groups from the updated weights.
Doubles papers_gptq(Doubles weights, Doubles hessian, Grid grid, bool act_order) {
  const Index n = hessian.rows();
  std::vector<Index> order(n);
  std::ranges::iota(order, 0);
  if (act_order) std::ranges::sort(order, std::greater(), [&](Index i) { return hessian(i, i); });
  weights = weights(Eigen::all, order).eval();
  hessian = hessian(order, order).eval();
  hessian.diagonal().array() += 0.01 * hessian.diagonal().mean();
  const Doubles upper = hessian.inverse().llt().matrixU();

  Doubles result = weights;
  Eigen::ArrayXd scale;
  Eigen::ArrayXd zero;
  for (Index j = 0; j < n; ++j) {
    if (j % grid.group_length(n) == 0) {
      const Doubles group = weights.middleCols(j, grid.group_length(n));
      const Eigen::ArrayXd high =
          grid.has_zero_points() ? group.rowwise().maxCoeff().eval() : group.cwiseAbs().rowwise().maxCoeff();
      const Eigen::ArrayXd low = grid.has_zero_points() ? Eigen::ArrayXd(group.rowwise().minCoeff()) : -high;
      scale = (high - low) / grid.top();
      zero =
          grid.has_zero_points() ? (-low / scale).round().eval() : Eigen::ArrayXd::Constant(low.size(), grid.middle());
    }
    const Eigen::VectorXd q = scale * (((weights.col(j).array() / scale).rint() + zero).max(0).min(grid.top()) - zero);
    result.col(order[j]) = q;
    weights.rightCols(n - j) -= ((weights.col(j) - q) / upper(j, j) * upper.row(j).tail(n - j)).eval();
  }
  return result;
}

TEST_F(Solver, ClassicGivesTheCodesOfThePapersAlgorithm) {
  const Doubles hessian = hessian_of(600, 256);
  Doubles weights = gaussian(64, 256);
  // A row's very first weight gets no feedback, so as its group's extreme it would lie exactly between two levels.
  Index heaviest = 0;
  hessian.diagonal().maxCoeff(&heaviest);
  weights(Eigen::all, std::vector<Index>{0, heaviest}) *= 0.3;
  for (const Grid grid : {Grid{4, 32},
                          {4, 128, Offset::zero_point},
                          {3, 64, Offset::zero_point, Grouping::desc_act},
                          {4, kPerRow, Offset::zero_point},
                          {2, 32, Offset::middle, Grouping::desc_act}}) {
    const Factor factored = factor(
        hessian, {.damping = 0.01F, .damps_by_mean = true, .act_order = grid.is_desc_act(), .inverts_tiles = true});
    const Doubles found = solved(factored, grid, weights, {ScaleAim::exact_range, grid.group_size != kPerRow}).weights;
    const Doubles wanted = papers_gptq(weights, hessian, grid, grid.is_desc_act());
    // The stored scale has 11 bits, and another code would be off by a 16th at least.
    EXPECT_GE(((found - wanted).array().abs() <= 1e-3 * wanted.array().abs()).count(), 0.999 * 64 * 256)
        << grid.bits << " bits, groups of " << grid.group_size;
  }
}

TEST_F(Solver, EveryPolishLowersTheLoss) {
  Doubles hessian = hessian_of(600, 288);
  const Doubles weights = gaussian(70, 288);
  const Factor factored = factor(hessian, {0.001F});
  hessian.diagonal() *= 1.001;
  const auto loss_after = [&](int polishes) {
    return loss(weights - solved(factored, {3, 32}, weights, {.polishes = polishes}).weights, hessian);
  };
  EXPECT_LT(loss_after(1), 0.995 * loss_after(0));
  EXPECT_LT(loss_after(2), loss_after(1));
}

TEST_F(Solver, FollowingIsARidgeRegression) {
  const Doubles hessian = hessian_of(600, 288);
  const Doubles cross_covariance = gaussian(288, 70);
  const Factor factored = factor(hessian, {.damping = 0.01F, .damps_by_mean = true, .inverts_tiles = true});
  const DeviceMatrix weights = put(Doubles::Zero(70, 288));
  correct_drift(*backend_, factored, put(cross_covariance), 0.5, weights);
  const Doubles ridge = 0.01 * hessian.diagonal().mean() * Doubles::Identity(288, 288);
  EXPECT_TRUE(get(weights).isApprox(0.5 * (hessian + ridge).llt().solve(cross_covariance).transpose(), 1e-4));
}

TEST_F(Solver, RetriesWithMoreDampingFromAnIntactHessian) {
  Doubles x = gaussian(40, 200);
  x.rightCols(100) = x.leftCols(100) * (1 + 1e-7);
  x.leftCols(3) *= 1e4;
  const Doubles hessian = x.transpose() * x;
  const Factor retried = factor(hessian, {1e-12F});
  EXPECT_GE(retried.damping(), 1e-4F);
  const Doubles weights = gaussian(8, 200);
  EXPECT_EQ(solved(retried, {4, 40}, weights).weights,
            solved(factor(hessian, {retried.damping()}), {4, 40}, weights).weights);
}

TEST_F(Solver, StaysNearTheWeightsWithFewTokensAndDeadChannels) {
  Doubles x = gaussian(8, 128);
  x.leftCols(100).setZero();
  const Doubles weights = gaussian(8, 128);
  for (const Doubles& hessian : {Doubles(x.transpose() * x), Doubles(Doubles::Zero(128, 128))}) {
    const Factor factored = factor(hessian);
    EXPECT_EQ(factored.damping(), Conditioning().damping);
    EXPECT_LT((solved(factored, {4, 32}, weights).weights - weights).norm(), 0.25 * weights.norm());
  }
}

TEST_F(Solver, NamesTheStageOfAnInfiniteActivation) {
  Doubles hessian = hessian_of(50, 32);
  hessian(7, 7) = INFINITY;
  EXPECT_THAT([&] { factor(hessian); }, testing::ThrowsMessage<Error>(HasSubstr("the stage: an activation")));
}

TEST_F(Solver, ReportsAFailedAllocationAsMemory) {
  backend_->reserve(2 * Index{128} * 128 * 4 + 2048);  // the Hessian and the tiles, but no workspace
  EXPECT_THAT([&] { factor(hessian_of(200, 128)); }, testing::ThrowsMessage<Error>(HasSubstr("out of device memory")));
}

}  // namespace
}  // namespace gptq::test
