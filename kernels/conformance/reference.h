#pragma once

// The fp64 side of the conformance checks, and the way to a back end and back.

#include <functional>
#include <random>

#include "kernels/conformance/conformance.h"

namespace gptq::conformance {

class Dense {
 public:
  /// Entry (i, j) is `entry(i, j)`, filled row by row.
  Dense(Index height, Index width, const std::function<double(Index, Index)>& entry);

  auto& operator()(this auto& self, Index row, Index col) { return self.values_[row * self.cols + col]; }

  Index rows;
  Index cols;

 private:
  std::vector<double> values_;
};

/// Σ term(i) for i below `count`.
double sum_over(Index count, const std::function<double(Index)>& term);

/// In units of the scale: what a code stands for, and what a value is rounded to.
double level_of(double code, double zero, Grid grid);
double nearest_level(double value, double zero, Grid grid);
/// The nearest level, but near a tie whichever of the two `found` is.
double accepted_level(double found, double value, double zero, Grid grid);
Dense packed_bits(const Dense& codes, int bits);

/// Makes seeded inputs, and keeps their device copies alive.
class Fixture {
 public:
  explicit Fixture(Backend& backend) : backend_(backend) {}

  /// f32, and the narrower types that the device computes in.
  [[nodiscard]] std::vector<DType> compute_types() const;

  /// Gaussian values, rounded to `type`.
  Dense normal(Index rows, Index cols, DType type = DType::f32, double deviation = 1);
  /// Whole numbers in [low, high].
  Dense integers(Index rows, Index cols, int low, int high);
  /// A random permutation, as one row.
  Dense permutation(Index size);

  /// Copies the values to the device, with rows that are `gap` elements further apart than they need be.
  DeviceView put(const Dense& values, DType type = DType::f32, Index gap = 0);
  /// A matrix on the device that is filled with NaN, or for integers with a value that no check expects.
  DeviceView blank(Index rows, Index cols, DType type = DType::f32, Index gap = 0);
  Dense get(DeviceView matrix);

  /// Throws unless each entry is within `tolerance` · (1 + its size), plus what rounding to the matrix's type costs. A
  /// wanted NaN stands for "unspecified".
  void expect(DeviceView found, const Dense& wanted, double tolerance, const std::string& what);

 private:
  Backend& backend_;
  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed): a failure must repeat
  std::vector<DeviceMatrix> kept_;
};

/// Kernels have one path for rows that are made of aligned bundles of 8, and one for other rows.
template <void (*Run)(Backend&, Index width)>
void on_both_widths(Backend& backend) {
  Run(backend, 2101);
  Run(backend, 2104);
}

std::vector<Check> matrix_checks();
std::vector<Check> layer_checks();
std::vector<Check> recurrence_checks();
std::vector<Check> solver_checks();
std::vector<Check> serving_checks();

}  // namespace gptq::conformance
