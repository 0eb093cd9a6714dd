#include <random>

#include "storage/checkpoint/checkpoint.h"
#include "storage/export/model_writer.h"
#include "tests/support/files.h"

namespace gptq::test {
namespace {

constexpr Grid kGrid{4, 32};

class Output : public InFolder {
 protected:
  [[nodiscard]] std::vector<HostStage> random_layer(unsigned seed) const {
    std::mt19937 random(seed);
    std::vector<HostStage> layer;
    for (const Stage& stage : describe(config_).stages(seed % 3)) {
      const HostStage& tensors = layer.emplace_back(host_stage(stage, {DType::bf16, kGrid}));
      std::ranges::fill(tensors.vectors.span<float>(), 1.0F);
      std::ranges::generate(tensors.packed().words.span<std::uint32_t>(), std::ref(random));
      std::ranges::generate(tensors.packed().scales.span<std::uint16_t>(), [&] { return 0x2000 + random() % 0x1000; });
    }
    return layer;
  }

  static std::string contents_of(const std::vector<HostStage>& layer) {
    std::string contents;
    for (const HostStage& tensors : layer) contents.append(tensors.matrix().at<char>(0), tensors.matrix().bytes());
    return contents;
  }

  Config config_ = tiny_llama({{"intermediate_size", 64}});
  QuantizationLayout layout_{DType::bf16, {3, QuantizationLayout::LayerGrids(4, kGrid)}};
};

TEST_F(Output, NoDamageToALayerFileGoesUnnoticed) {
  Checkpoint checkpoint(at("out"));
  checkpoint.lock();
  checkpoint.begin({{{"--bits", 4}}, {}, layout_, {{1, 2, 3}, {4}}});
  checkpoint.write_layer(0, random_layer(1), {});
  const fs::path file = at("out/checkpoint/layer-0000.h5");
  const std::string intact = read_file(file);
  const std::string wanted = contents_of(random_layer(1));

  int noticed = 0;
  for (Index offset = 0; offset < std::ssize(intact); offset += 37) {
    write_file(file, intact);
    offset % 10 == 9 ? fs::resize_file(file, offset) : flip_byte(file, offset);
    const std::vector<HostStage> found = random_layer(2);
    const bool read = checkpoint.read_layer(0, found).has_value();
    noticed += read ? 0 : 1;
    ASSERT_TRUE(!read || contents_of(found) == wanted) << "at byte " << offset;  // some bytes are unused
  }
  EXPECT_GT(noticed, std::ssize(wanted) / 37);
}

TEST_F(Output, OnlyOneJobGetsAFolder) {
  std::optional<Checkpoint> first(at("out"));
  first->lock();
  EXPECT_THAT(refusal_of([&] { Checkpoint(at("out")).lock(); }), HasSubstr("another job, on " + host_name()));
  first.reset();
  EXPECT_NO_THROW(Checkpoint(at("out")).lock());
}

// As on a cluster whose locks hold only within a host.
TEST_F(Output, ALockOfAnotherHostCountsWhileItIsRenewed) {
  const fs::path lock = write("out/checkpoint/lock", "elsewhere 1 0");
  {
    const std::jthread other_host([&](const std::stop_token& stop) {
      for (int beat = 1; !stop.stop_requested(); ++beat, std::this_thread::sleep_for(std::chrono::milliseconds(100)))
        File::open_for_writing(lock).write(0, bytes_of(fmt::format("elsewhere 1 {}", beat)));
    });
    EXPECT_THAT(refusal_of([&] { Checkpoint(at("out")).lock(); }), HasSubstr("another job, on elsewhere"));
  }
  const FolderLock after_its_death(lock);
  EXPECT_NO_THROW(after_its_death.check());
  EXPECT_TRUE(eventually([&] {
    write_file(lock, "elsewhere 2 0");
    return testing::Matches(testing::Throws<Error>())([&] { after_its_death.check(); });
  }));
}

TEST_F(Output, ALargeModelIsWrittenInShardsThatReadBack) {
  write_model(config_, at("model"));
  const auto files = open_model(at("model"), "");
  const ModelWeights source(*files, config_);
  ModelWriter writer(source, layout_, make_gptq_format(), at("out/checkpoint/staging"), /*shard_limit=*/40000);
  for (const unsigned layer : {0, 1, 2}) writer.write_layer(layer, random_layer(layer));
  writer.write_layer(3, {});
  EXPECT_THAT(list_files(at("out")), testing::IsEmpty());
  writer.finish(config_, {}, {}, at("out"));

  const Json index = Json::parse(read_file(at("out/model.safetensors.index.json")));
  EXPECT_EQ(index["metadata"]["total_size"], writer.bytes());
  EXPECT_EQ(index["weight_map"]["model.layers.2.mlp.up_proj.qweight"], "model-00002-of-00003.safetensors");
  EXPECT_EQ(index["weight_map"]["lm_head.weight"], "model-00003-of-00003.safetensors");

  const auto written_files = open_model(at("out"), "");
  const ModelWeights written(*written_files, read_config(*written_files));
  std::vector<HostStage> found = random_layer(7);
  for (HostStage& tensors : found) {
    tensors.stage.layer = 2;
    for (const auto& read : written.reads(tensors)) read();
  }
  EXPECT_TRUE(contents_of(found) == contents_of(random_layer(2)));
}

}  // namespace
}  // namespace gptq::test
