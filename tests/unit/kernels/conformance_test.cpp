#include "kernels/conformance/conformance.h"

#include <hwy/targets.h>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/gpus.h"
#include "tests/support/files.h"

namespace gptq::test {
namespace {

/// A Highway target, or zero for CUDA.
struct Device {
  const char* name;
  std::int64_t target;
};

void PrintTo(const Device& device, std::ostream* stream) {
  *stream << device.name;
}

class Conformance : public testing::TestWithParam<std::tuple<Device, std::size_t>> {
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

TEST_P(Conformance, MatchesFp64) {
  const auto [device, check] = GetParam();
  if (device.target == 0 && visible_gpus().empty()) GTEST_SKIP() << "there is no GPU";
  if (device.target != 0 && (hwy::SupportedTargets() & device.target) == 0)
    GTEST_SKIP() << "this CPU lacks the instructions";
  hwy::SetSupportedTargetsForTest(hwy::SupportedTargets() & device.target);
  const auto backend = device.target == 0 ? open_gpu(0) : make_cpu_backend(2);
  backend->reserve(conformance::kDeviceBytes);
  EXPECT_NO_THROW(conformance::all_checks()[check].run(*backend));
}

INSTANTIATE_TEST_SUITE_P(Backends, Conformance,
                         testing::Combine(testing::Values(Device{"Avx512", HWY_AVX3}, Device{"Avx2", HWY_AVX2},
                                                          Device{"Portable", HWY_EMU128 | HWY_SCALAR},
                                                          Device{"Cuda", 0}),
                                          testing::Range<std::size_t>(0, conformance::all_checks().size())),
                         [](const auto& test) {
                           return std::get<0>(test.param).name +
                                  ('_' + conformance::all_checks()[std::get<1>(test.param)].name);
                         });

#ifdef __SANITIZE_ADDRESS__
TEST(MatrixDeathTest, AnOverrunIntoTheNextMatrixIsSeen) {
  const auto overrun = [] {
    const auto backend = visible_gpus().empty() ? make_cpu_backend(1) : open_gpu(0);
    backend->reserve(kMiB);
    const std::array matrices{backend->allocate(DType::f32, 2, 64), backend->allocate(DType::f32, 2, 64)};
    backend->add_bias(matrices[1].top(1), matrices[0].top(3));
    backend->synchronize();
  };
  EXPECT_DEATH(overrun(), "use-after-poison");
}
#endif

TEST(Arena, ReusesTheLowestGapAndRefusesToGrow) {
  Arena arena;
  arena.reset(1024);
  const Index first = arena.take(300);
  EXPECT_EQ(arena.take(1), 512);
  arena.give_back(first);
  EXPECT_EQ(arena.take(256), 0);
  EXPECT_EQ(arena.peak(), 768);
  EXPECT_THAT([&] { arena.take(257); }, testing::ThrowsMessage<Error>(HasSubstr("out of device memory")));
  arena.give_back(0);
  arena.give_back(512);
  EXPECT_EQ(arena.take(1024), 0);
}

}  // namespace
}  // namespace gptq::test
