#include "kernels/conformance/reference.h"

#include <Eigen/Core>
#include <numeric>

#include "kernels/core/error.h"

namespace gptq::conformance {
namespace {

/// Calls `visit` with a value of the C++ type that stands for `type`. Eigen's conversions share no code with ours.
template <class Visit>
void with_type(DType type, Visit visit) {
  switch (type) {
    case DType::f32: return visit(float{});
    case DType::f16: return visit(Eigen::half{});
    case DType::bf16: return visit(Eigen::bfloat16{});
    case DType::i32: return visit(std::int32_t{});
    case DType::u8: return visit(std::uint8_t{});
  }
}

HostMatrix encode(const Dense& values, DType type) {
  HostMatrix matrix = host_matrix(type, values.rows, values.cols);
  with_type(type, [&]<class T>(T /*kind*/) {
    for (Index i = 0; i < matrix.size(); ++i) *matrix.at<T>(0, i) = static_cast<T>(values(0, i));
  });
  return matrix;
}

Dense decode(HostView matrix) {
  return {matrix.rows, matrix.cols, [&](Index row, Index col) {
            double value = 0;
            with_type(matrix.type, [&]<class T>(T /*kind*/) { value = static_cast<double>(*matrix.at<T>(row, col)); });
            return value;
          }};
}

}  // namespace

Dense::Dense(Index height, Index width, const std::function<double(Index, Index)>& entry) : rows(height), cols(width) {
  for (Index i = 0; i < rows * cols; ++i) values_.push_back(entry(i / cols, i % cols));
}

double sum_over(Index count, const std::function<double(Index)>& term) {
  double sum = 0;
  for (Index i = 0; i < count; ++i) sum += term(i);
  return sum;
}

double level_of(double code, double zero, Grid grid) {
  if (!grid.is_float()) return code - zero;
  const int exponent = static_cast<int>(code) / 8 % 16;
  const int fraction = static_cast<int>(code) % 8;
  return (code < 128 ? 1 : -1) * (exponent == 0 ? std::ldexp(fraction, -9) : std::ldexp(8 + fraction, exponent - 10));
}

double nearest_level(double value, double zero, Grid grid) {
  if (!grid.is_float()) return std::clamp(std::nearbyint(value), -zero, grid.top() - zero);
  const double step = std::ldexp(1.0, std::ilogb(std::max(std::abs(value), 0x1p-6)) - 3);
  return std::clamp(std::nearbyint(value / step) * step, -448.0, 448.0);
}

double accepted_level(double found, double value, double zero, Grid grid) {
  const double low = nearest_level(value - 1e-3, zero, grid);
  const double high = nearest_level(value + 1e-3, zero, grid);
  return std::isnan(found) ? low : std::clamp(nearest_level(found, zero, grid), low, high);
}

// One bit at a time.
Dense packed_bits(const Dense& codes, int bits) {
  return {codes.rows * bits / 32, codes.cols, [&](Index word, Index n) {
            std::uint32_t value = 0;
            for (Index bit = word * 32; bit < word * 32 + 32; ++bit) {
              value |= (static_cast<std::uint32_t>(codes(bit / bits, n)) >> (bit % bits) & 1U) << (bit % 32);
            }
            return static_cast<std::int32_t>(value);
          }};
}

std::vector<DType> Fixture::compute_types() const {
  std::vector<DType> types{DType::f32, DType::f16, DType::bf16};
  std::erase_if(types, [&](DType type) { return backend_.traits().compute_type(type) != type; });
  return types;
}

Dense Fixture::normal(Index rows, Index cols, DType type, double deviation) {
  std::normal_distribution<double> gaussian(0, deviation);
  return decode(encode({rows, cols, [&](Index /*row*/, Index /*col*/) { return gaussian(random_); }}, type));
}

Dense Fixture::integers(Index rows, Index cols, int low, int high) {
  return {rows, cols, [&](Index /*row*/, Index /*col*/) { return std::uniform_int_distribution(low, high)(random_); }};
}

Dense Fixture::permutation(Index size) {
  std::vector<int> order(size);
  std::ranges::iota(order, 0);
  std::ranges::shuffle(order, random_);
  return {1, size, [&](Index /*row*/, Index col) { return order[col]; }};
}

DeviceView Fixture::put(const Dense& values, DType type, Index gap) {
  const DeviceView matrix =
      kept_.emplace_back(backend_.allocate(type, values.rows, values.cols + gap)).col_block({0, values.cols});
  backend_.upload(encode(values, type), matrix);
  return matrix;
}

DeviceView Fixture::blank(Index rows, Index cols, DType type, Index gap) {
  return put(
      {rows, cols, [&](Index /*row*/, Index /*col*/) { return type == DType::i32 || type == DType::u8 ? 213 : NAN; }},
      type, gap);
}

Dense Fixture::get(DeviceView matrix) {
  const HostMatrix copy = host_matrix(matrix.type, matrix.rows, matrix.cols);
  backend_.download(matrix, copy);
  return decode(copy);
}

void Fixture::expect(DeviceView found, const Dense& wanted, double tolerance, const std::string& what) {
  const Dense values = get(found);
  const double rounding = found.type == DType::bf16 ? 0x1p-8 : found.type == DType::f16 ? 0x1p-11 : 0;
  for (Index i = 0; i < found.size(); ++i) {
    const double size = std::abs(wanted(0, i));
    if (std::isnan(size) || values(0, i) == wanted(0, i)) continue;
    if (std::isfinite(size) && std::abs(values(0, i) - wanted(0, i)) <= tolerance * (1 + size) + rounding * size)
      continue;
    throw Error("{} ({}, {} x {}): entry ({}, {}) is {}, but should be {}", what, name_of(found.type), found.rows,
                found.cols, i / found.cols, i % found.cols, values(0, i), wanted(0, i));
  }
}

std::vector<Check> all_checks() {
  std::vector<Check> checks;
  for (const auto& part : {matrix_checks(), layer_checks(), recurrence_checks(), solver_checks(), serving_checks()})
    checks.insert(checks.end(), part.begin(), part.end());
  return checks;
}

}  // namespace gptq::conformance
