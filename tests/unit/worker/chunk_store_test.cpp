#include "worker/activations/chunk_store.h"

#include "kernels/conformance/reference.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/gpus.h"
#include "tests/support/files.h"

namespace gptq::test {
namespace {

class ChunkStores : public InFolder, public testing::WithParamInterface<std::string> {};

TEST_P(ChunkStores, GiveBackWhatWasWrittenAndUpdated) {
  if (GetParam() == "Cuda" && visible_gpus().empty()) GTEST_SKIP() << "there is no GPU";
  const auto backend = GetParam() == "Cuda" ? open_gpu(0) : make_cpu_backend(2);
  backend->reserve(kMiB);
  const std::vector<Range> chunks = pieces_of({0, 47}, 4);
  for (const auto& [on_device, on_host] : {std::pair<Index, Index>{12, 0}, {0, 12}, {0, 0}, {2, 5}, {11, 0}}) {
    conformance::Fixture fixture(*backend);
    const conformance::Dense values = fixture.integers(47, 5, -99, 99);
    const conformance::Dense bias = fixture.integers(1, 5, 1, 9);
    const std::array views{fixture.put(values), fixture.put(bias), fixture.blank(47, 5)};
    ChunkStore store(*backend, DType::f32, chunks, 8, {on_device, on_host, at("")});
    const auto visit = [&](Access access, const auto& work) {
      ChunkPass pass(store, 5, access);
      for (const Range rows : chunks) {
        const DeviceView chunk = pass.next();
        EXPECT_EQ(chunk.stride, 8) << "the place of a chunk would show in the rounding of products";
        work(rows, chunk);
      }
      pass.finish();
    };
    visit(Access::write, [&](Range rows, DeviceView chunk) { backend->copy(views[0].row_block(rows), chunk); });
    visit(Access::update, [&](Range /*rows*/, DeviceView chunk) { backend->add_bias(views[1], chunk); });
    visit(Access::read, [&](Range rows, DeviceView chunk) { backend->copy(chunk, views[2].row_block(rows)); });
    EXPECT_NO_THROW(
        fixture.expect(views[2], {47, 5, [&](Index i, Index j) { return values(i, j) + bias(0, j); }}, 0, "chunk"))
        << on_device << " on the device, " << on_host << " on the host";
  }
}

INSTANTIATE_TEST_SUITE_P(Backends, ChunkStores, testing::Values("Cpu", "Cuda"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace gptq::test
