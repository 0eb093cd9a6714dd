// Moving and multiplying matrices. Small integers sum exactly in any order, so no tolerance can hide an indexing bug.

#include <array>

#include "kernels/conformance/reference.h"
#include "kernels/core/error.h"

namespace gptq::conformance {
namespace {

constexpr std::array kFloatTypes{DType::f32, DType::f16, DType::bf16};

void check_copy(Backend& backend, Index width) {
  Fixture fixture(backend);
  for (const DType from : kFloatTypes) {
    for (const DType to : kFloatTypes) {
      const Dense values = fixture.normal(5, width, from);
      const DeviceView target = fixture.blank(5, width, to, 8);
      backend.copy(fixture.put(values, from, 16), target);
      fixture.expect(target, values, 1e-7, "copy");
    }
  }
}

void check_zero(Backend& backend) {
  Fixture fixture(backend);
  const Dense values = fixture.integers(6, 9, 1, 9);
  const DeviceView matrix = fixture.put(values);
  backend.zero(matrix.block({1, 5}, {2, 7}));
  fixture.expect(matrix,
                 {6, 9, [&](Index i, Index j) { return i >= 1 && i < 5 && j >= 2 && j < 7 ? 0 : values(i, j); }}, 0,
                 "zero");
}

void check_transpose(Backend& backend) {
  Fixture fixture(backend);
  for (const DType type : kFloatTypes) {
    const Dense source = fixture.normal(45, 70, type);
    const Dense order = fixture.permutation(70);
    const DeviceView padded = fixture.blank(70, 128);
    backend.transpose(fixture.put(source, type), fixture.put(order, DType::i32), padded);
    fixture.expect(padded,
                   {70, 128, [&](Index j, Index n) { return n < 45 ? source(n, static_cast<Index>(order(0, j))) : 0; }},
                   0, "reordered transpose");
    const DeviceView plain = fixture.blank(70, 45, type);
    backend.transpose(fixture.put(source, type), {}, plain);
    fixture.expect(plain, {70, 45, [&](Index j, Index n) { return source(n, j); }}, 0, "transpose");
  }
}

/// `shape` has everything but the views and steps.
void check_one_product(Backend& backend, Product shape, std::array<Index, 3> sizes, DType operands, DType result) {
  Fixture fixture(backend);
  const Index rows = sizes[0];
  const Index cols = sizes[1];
  const Index depth = sizes[2];
  const Index a_rows = shape.transpose_a ? depth : rows;
  const Index b_rows = shape.transpose_b ? cols : depth;
  shape.a_step = a_rows + 1;
  shape.b_step = b_rows + 2;
  shape.c_step = rows + 3;
  const Dense a = fixture.integers(shape.batch * shape.a_step, shape.transpose_a ? rows : depth, -3, 3);
  const Dense b = fixture.integers(shape.batch * shape.b_step, shape.transpose_b ? depth : cols, -3, 3);
  const Dense before = fixture.integers(shape.batch * shape.c_step, cols, -9, 9);
  const DeviceView c = fixture.put(before, result, 8);
  shape.a = fixture.put(a, operands, 8).top(a_rows);
  shape.b = fixture.put(b, operands).top(b_rows);
  shape.c = c.top(rows);
  backend.multiply(shape);

  const Dense wanted(before.rows, cols, [&](Index row, Index j) {
    const Index i = row % shape.c_step;
    const Index a_top = row / shape.c_step * shape.a_step;
    const Index b_top = row / shape.c_step * shape.b_step;
    if (i >= rows) return before(row, j);
    const double sum = sum_over(depth, [&](Index k) {
      return (shape.transpose_a ? a(a_top + k, i) : a(a_top + i, k)) *
             (shape.transpose_b ? b(b_top + j, k) : b(b_top + k, j));
    });
    return shape.update == Update::assign ? sum : before(row, j) + (shape.update == Update::add ? sum : -sum);
  });
  fixture.expect(c, wanted, 0, "product");
}

void check_multiply(Backend& backend) {
  for (const DType type : Fixture(backend).compute_types()) {
    for (const std::array<Index, 3> sizes :
         {std::array<Index, 3>{1, 1, 1}, {33, 17, 65}, {530, 70, 8}, {7, 1100, 9}, {4, 5, 0}}) {
      check_one_product(backend, {}, sizes, type, type);
      check_one_product(backend, {.transpose_b = true, .batch = 3}, sizes, type, DType::f32);
      check_one_product(backend, {.transpose_a = true, .update = Update::add}, sizes, type, DType::f32);
      check_one_product(backend, {.transpose_b = true, .update = Update::subtract}, sizes, DType::f32, DType::f32);
    }
  }
}

/// TF32 would be off by 1e-3 here.
void check_exact_multiply(Backend& backend) {
  Fixture fixture(backend);
  const Dense a = fixture.normal(128, 256, DType::f32, 0.25);
  const DeviceView c = fixture.blank(128, 128);
  backend.multiply(
      {.a = fixture.put(a), .b = fixture.put(a), .c = c, .transpose_b = true, .precision = Precision::exact});
  fixture.expect(
      c, {128, 128, [&](Index i, Index j) { return sum_over(256, [&](Index k) { return a(i, k) * a(j, k); }); }}, 1e-5,
      "exact product");
}

void check_gram(Backend& backend) {
  for (const DType type : Fixture(backend).compute_types()) {
    for (const Index n : {1, 65, 257, 1100}) {
      Fixture fixture(backend);
      const Dense x = fixture.integers(n > 1000 ? 5 : 67, n, -3, 3);
      const Dense before = fixture.integers(n, n, -9, 9);
      const DeviceView h = fixture.put(before);
      backend.accumulate_gram(fixture.put(x, type), h, Precision::tf32);
      fixture.expect(h,
                     {n, n,
                      [&](Index i, Index j) {
                        return j < i ? NAN
                                     : before(i, j) + sum_over(x.rows, [&](Index t) { return x(t, i) * x(t, j); });
                      }},
                     0, "Gram matrix");
    }
  }
}

/// Rows and columns have sizes far apart, and each entry must be as good beside its own.
void check_int16_multiply(Backend& backend) {
  Fixture fixture(backend);
  const auto size_of_line = [](Index line) { return std::ldexp(1.0, static_cast<int>(line % 5) * 8 - 16); };
  for (const auto& sizes : {std::array<Index, 3>{67, 290, 301}, {277, 65, 64}}) {
    const Index rows = sizes[0];
    const Index cols = sizes[1];
    const Index depth = sizes[2];
    const Dense a = fixture.normal(rows, depth, DType::f32, 1 / std::sqrt(depth));
    const Dense b = fixture.normal(depth, cols);
    const auto a_at = [&](Index i, Index k) { return i == 7 && k == 9 ? NAN : a(i, k) * size_of_line(i); };
    const DeviceView scaled_b =
        fixture.put({depth, cols, [&](Index k, Index j) { return j == 3 ? 0 : b(k, j) * size_of_line(j); }});
    for (const bool transposed : {false, true}) {
      const auto before = [&](Index i, Index j) { return transposed ? size_of_line(i) * size_of_line(j) : NAN; };
      const DeviceView c = fixture.put({rows, cols, before}, DType::f32, 3);
      backend.multiply({.a = fixture.put(transposed ? Dense(depth, rows, [&](Index k, Index i) { return a_at(i, k); })
                                                    : Dense(rows, depth, a_at)),
                        .b = scaled_b,
                        .c = c,
                        .transpose_a = transposed,
                        .update = transposed ? Update::add : Update::assign,
                        .precision = Precision::int16});
      const Dense found = fixture.get(c);
      if (!std::isnan(found(7, 0))) throw Error("an int16 product lost a NaN");
      fixture.expect(
          fixture.put({rows, cols, [&](Index i, Index j) { return found(i, j) / size_of_line(i) / size_of_line(j); }}),
          {rows, cols,
           [&](Index i, Index j) {
             const double sum = j == 3 ? 0 : sum_over(depth, [&](Index k) { return a(i, k) * b(k, j); });
             return i == 7 ? NAN : sum + (transposed ? 1 : 0);
           }},
          5e-3, "int16 product");
    }
  }
}

/// The largest codes throughout, which must not overflow a sum.
void check_int16_gram(Backend& backend) {
  constexpr Index kWidth = 403;
  Fixture fixture(backend);
  const auto column = [](Index j) { return static_cast<double>(j % 7 - 3) / 4; };
  const DeviceView h = fixture.blank(kWidth, kWidth);
  backend.zero(h);
  backend.accumulate_gram(fixture.put({601, kWidth, [&](Index /*token*/, Index j) { return column(j); }}), h,
                          Precision::int16);
  fixture.expect(h, {kWidth, kWidth, [&](Index i, Index j) { return j < i ? NAN : 601 * column(i) * column(j); }}, 1e-5,
                 "int16 Gram matrix");
}

void check_blend(Backend& backend, Index width) {
  Fixture fixture(backend);
  for (const DType type : {DType::f32, DType::f16, DType::bf16}) {
    const Dense a = fixture.normal(5, width, type);
    const Dense b = fixture.normal(5, width);
    const Dense scales = fixture.normal(1, width);
    const DeviceView sum = fixture.put(a, type, 8);
    backend.blend({.a = sum, .b = fixture.put(b), .factor = -0.5F, .target = sum});
    fixture.expect(sum, {5, width, [&](Index i, Index j) { return a(i, j) - b(i, j) / 2; }}, 1e-6, "sum");
    const DeviceView scaled = fixture.blank(5, width);
    backend.blend({.a = fixture.put(a, type), .column_scales = fixture.put(scales), .cap = 2, .target = scaled});
    fixture.expect(scaled, {5, width, [&](Index i, Index j) { return 2 * std::tanh(a(i, j) * scales(0, j) / 2); }},
                   1e-6, "scaled column");
  }
}

void check_column_squares(Backend& backend) {
  Fixture fixture(backend);
  for (const Index rows : {0, 1, 43}) {
    const Dense x = fixture.integers(rows, 301, -9, 9);
    const Dense before = fixture.integers(1, 301, 0, 9);
    const DeviceView sums = fixture.put(before);
    backend.add_column_squares(fixture.put(x, rows == 1 ? DType::f32 : DType::bf16, 3), sums);
    fixture.expect(sums,
                   {1, 301,
                    [&](Index row, Index j) {
                      return before(row, j) + sum_over(rows, [&](Index i) { return x(i, j) * x(i, j); });
                    }},
                   0, "sum of squares");
  }
}

/// As many tokens as a real calibration has, in the chunks that it uses: the sums must keep fp32's accuracy.
void check_long_gram(Backend& backend) {
  constexpr Index kChunks = 64;
  Fixture fixture(backend);
  const DType type = fixture.compute_types().back();
  const Dense x = fixture.normal(backend.traits().chunk_tokens, 16, type == DType::f32 ? DType::bf16 : type, 1.0 / 512);
  const DeviceView chunk = fixture.put(x, type);
  const DeviceView h = fixture.blank(16, 16);
  backend.zero(h);
  for (Index i = 0; i < kChunks; ++i) backend.accumulate_gram(chunk, h, Precision::tf32);
  fixture.expect(h,
                 {16, 16,
                  [&](Index i, Index j) {
                    return j < i ? NAN : kChunks * sum_over(x.rows, [&](Index t) { return x(t, i) * x(t, j); });
                  }},
                 5e-5, "long Gram matrix");
}

}  // namespace

std::vector<Check> matrix_checks() {
  return {{"copy", on_both_widths<check_copy>},
          {"zero", check_zero},
          {"transpose", check_transpose},
          {"blend", on_both_widths<check_blend>},
          {"add_column_squares", check_column_squares},
          {"multiply", check_multiply},
          {"multiply_exactly", check_exact_multiply},
          {"multiply_in_int16", check_int16_multiply},
          {"accumulate_gram", check_gram},
          {"accumulate_int16_gram", check_int16_gram},
          {"accumulate_long_gram", check_long_gram}};
}

}  // namespace gptq::conformance
