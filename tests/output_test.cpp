#include <random>

#include "storage/output/model_writer.h"
#include "tests/support/files.h"

namespace gptq::test {
namespace {

constexpr Grid kGrid{4, 32};

class Output : public InFolder {
 protected:
  [[nodiscard]] QuantizedLayer random_layer(unsigned seed) const {
    std::mt19937 random(seed);
    QuantizedLayer layer{.damping = std::vector(stages_.size(), 0.1F)};
    for (const Stage& stage : stages_) {
      const HostPacked& packed =
          layer.stages.emplace_back(HostPacked{host_matrix(DType::i32, kGrid.words(stage.inputs), stage.outputs()),
                                               host_matrix(DType::f16, kGrid.groups(stage.inputs), stage.outputs())});
      std::ranges::generate(packed.words.span<std::uint32_t>(), std::ref(random));
      std::ranges::generate(packed.scales.span<std::uint16_t>(), [&] { return 0x2000 + random() % 0x1000; });
    }
    return layer;
  }

  static std::string contents_of(const QuantizedLayer& layer) {
    std::string contents;
    for (const HostPacked& packed : layer.stages) {
      for (const HostView part : {packed.view().words, packed.view().scales})
        contents.append(part.at<char>(0), part.bytes());
    }
    return contents;
  }

  Config config_ = tiny_llama({{"intermediate_size", 64}});
  std::vector<Stage> stages_ = describe(config_).stages();
  Json settings_{{"--bits", 4}};
  Samples samples_{{1, 2, 3}, {4}};
};

TEST_F(Output, NoDamageToALayerFileGoesUnnoticed) {
  Checkpoint checkpoint(at("out"));
  checkpoint.lock();
  checkpoint.begin(settings_, samples_);
  checkpoint.write_layer(0, stages_, random_layer(1));
  const fs::path file = at("out/checkpoint/layer-0000.h5");
  const std::string intact = read_file(file);
  const std::string wanted = contents_of(random_layer(1));

  int noticed = 0;
  for (Index offset = 0; offset < std::ssize(intact); offset += 37) {
    write_file(file, intact);
    offset % 10 == 9 ? fs::resize_file(file, offset) : flip_byte(file, offset);
    QuantizedLayer found = random_layer(2);
    const bool read = checkpoint.read_layer(0, stages_, found);
    noticed += read ? 0 : 1;
    ASSERT_TRUE(!read || contents_of(found) == wanted) << "at byte " << offset;  // some bytes are unused
  }
  EXPECT_GT(noticed, std::ssize(wanted) / 37);
}

TEST_F(Output, ACheckpointOfFormatOneOpens) {
  fs::copy(fixtures() / "checkpoint-1", at("out"), fs::copy_options::recursive);
  Checkpoint checkpoint(at("out"));
  EXPECT_EQ(checkpoint.recall(settings_), samples_);
  checkpoint.begin(settings_, samples_);
  QuantizedLayer found = random_layer(2);
  ASSERT_TRUE(checkpoint.read_layer(0, stages_, found));
  EXPECT_TRUE(contents_of(found) == contents_of(random_layer(1)));
}

TEST_F(Output, OnlyOneJobGetsAFolder) {
  std::optional<Checkpoint> first(at("out"));
  first->lock();
  EXPECT_THAT(refusal_of([&] { Checkpoint(at("out")).lock(); }), HasSubstr("another job is working"));
  first.reset();
  EXPECT_NO_THROW(Checkpoint(at("out")).lock());
}

TEST_F(Output, ALargeModelIsWrittenInShardsThatReadBack) {
  write_model(config_, at("model"));
  const auto files = open_model(at("model"), "");
  const ModelWeights source(*files, describe(config_), std::nullopt);
  ModelWriter writer(source, kGrid, at("out/checkpoint/staging"), /*shard_limit=*/40000);
  for (const unsigned layer : {0, 1, 2}) writer.write_layer(layer, random_layer(layer));
  EXPECT_THAT(list_files(at("out")), testing::IsEmpty());
  const Index bytes = writer.finish(config_, at("out"));

  const Json index = Json::parse(read_file(at("out/model.safetensors.index.json")));
  EXPECT_EQ(index["metadata"]["total_size"], bytes);
  EXPECT_EQ(index["weight_map"]["model.layers.2.mlp.up_proj.qweight"], "model-00002-of-00003.safetensors");
  EXPECT_EQ(index["weight_map"]["lm_head.weight"], "model-00003-of-00003.safetensors");

  const auto written_files = open_model(at("out"), "");
  const ModelWeights written(*written_files, describe(config_), kGrid);
  std::string contents;
  for (const Stage& stage : stages_) {
    const HostMatrix matrix = host_matrix(DType::u8, 1, HostStage::matrix_bytes(stage, written.form()));
    for (const auto& read : written.matrix_reads(2, stage, {.matrix = matrix})) read();
    contents.append(matrix.at<char>(0), matrix.bytes());
  }
  EXPECT_TRUE(contents == contents_of(random_layer(2)));
}

}  // namespace
}  // namespace gptq::test
