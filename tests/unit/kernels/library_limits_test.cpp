// The sizes that reach CUDA's libraries. None of this needs CUDA.

#include "kernels/conformance/reference.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/limits.h"
#include "kernels/rehearsal/rehearsal_backend.h"
#include "tests/support/program.h"

namespace gptq::test {
namespace {

TEST(LibraryLimits, PiecesOfAProductStayWithinTheLimitAndAddUpToIt) {
  constexpr Index kMost = 200;
  const auto backend = make_cpu_backend(1);
  backend->reserve(kMiB);
  for (int variant = 0; variant < 24; ++variant) {
    conformance::Fixture fixture(*backend);
    Product whole{.transpose_a = variant % 2 == 1,
                  .transpose_b = variant / 2 % 2 == 1,
                  .update = static_cast<Update>(variant / 4 % 3),
                  .batch = variant < 12 ? 1 : 3,
                  .a_step = 40,
                  .b_step = 40,
                  .c_step = 40};
    const conformance::Dense before = fixture.integers(120, 19, -9, 9);
    const auto operand = [&](Index rows, Index cols, bool transposed) {
      return fixture.put(fixture.integers(120, transposed ? rows : cols, -3, 3)).top(transposed ? cols : rows);
    };
    whole.a = operand(23, 37, whole.transpose_a);
    whole.b = operand(37, 19, whole.transpose_b);
    const std::array results{fixture.put(before), fixture.put(before)};
    whole.c = results[0].top(23);
    backend->multiply(whole);
    whole.c = results[1].top(23);
    const auto multiply = [&](const Product& piece) {
      ASSERT_EQ(piece.batch, 1);
      for (const DeviceView view : {piece.a, piece.b, piece.c})
        EXPECT_LE((view.rows - 1) * view.stride + view.cols, kMost);
      backend->multiply(piece);
    };
    cuda::for_each_piece(whole, multiply, kMost);
    EXPECT_NO_THROW(fixture.expect(results[1], fixture.get(results[0]), 0, "product")) << variant;
  }
}

TEST(LibraryLimits, TheRehearsalRefusesWhatNoCutCanMend) {
  RehearsalBackend backend(cuda_traits(90));
  const DeviceMatrix square = backend.allocate(DType::f32, 59392, 59392);
  const DeviceMatrix wide = backend.allocate(DType::f32, 2, 3 * kGiB);
  const auto refusal = [](const char* words) { return testing::ThrowsMessage<Error>(HasSubstr(words)); };
  EXPECT_NO_THROW(backend.multiply({.a = square, .b = square, .c = square}));
  EXPECT_THAT([&] { cuda::check_limits({.a = square, .b = square, .c = square}); }, refusal("59392 x 59392"));
  EXPECT_THAT([&] { backend.multiply({.a = wide, .b = wide, .c = square.block({0, 2}, {0, 2}), .transpose_b = true}); },
              refusal("cuBLAS"));
  EXPECT_THAT([&] { backend.factor_panel(square, {}); }, refusal("cuSOLVER"));
  EXPECT_THAT([&] { backend.zero(wide.col_block({0, 1})); }, refusal("apart"));
}

using LargestModels = WithProgram;

TEST_F(LargestModels, StayWithinTheLibrariesLimits) {
  for (const std::string shape : {"falcon-180b", "llama-3.1-405b"}) {
    write(shape + "/config.json", read_file(fs::path(GPTQ_SHAPES) / (shape + ".json")));
    for (const std::string options : {"", "--recipe best", "--scheme w4a8 --sparsity 2:4"}) {
      const Outcome outcome = run(fmt::format(
          "quantize {} --dry-run --json --device cuda --gpu-memory 140GiB --host-memory 900GiB {}", shape, options));
      ASSERT_EQ(outcome.code, 0) << shape << ' ' << options << outcome.log;
      EXPECT_GT(outcome.json()["gpu_bytes"], 4 * cuda::kLargestInt) << "no matrix is large enough to be cut";
    }
  }
}

}  // namespace
}  // namespace gptq::test
