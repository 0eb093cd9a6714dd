#include "storage/tensors/model_weights.h"
#include "storage/tensors/safetensors.h"
#include "tests/support/files.h"

namespace gptq::test {
namespace {

class Weights : public InFolder {
 protected:
  std::string refusal_of_header(const std::string& header, std::size_t data_bytes) {
    const std::uint64_t length = header.size();
    const fs::path path = write("model.safetensors", std::string(reinterpret_cast<const char*>(&length), 8) + header +
                                                         std::string(data_bytes, '\0'));
    return refusal_of([&] { read_safetensors_header(File::open(path)); });
  }

  /// Weights made for one config, opened under another.
  std::string refusal_of_mismatch(const Config& made, const Config& claimed) {
    write_model(made, at("model"));
    return refusal_of([&] { ModelWeights(*open_model(at("model"), ""), claimed); });
  }
};

TEST_F(Weights, ADamagedSafetensorsFileIsRefused) {
  const auto entry = [](const char* dtype, const char* shape, const char* offsets) {
    return fmt::format(R"({{"a": {{"dtype": "{}", "shape": {}, "data_offsets": {}}}}})", dtype, shape, offsets);
  };
  EXPECT_THAT(refusal_of_header(entry("F32", "[2]", "[0, 8]"), 7), HasSubstr("cut short"));
  EXPECT_THAT(refusal_of_header(entry("F32", "[2]", "[0, 8]"), 9), HasSubstr("damaged"));
  EXPECT_THAT(refusal_of_header(entry("F32", "[2]", "[4, 12]"), 12), HasSubstr("gap"));
  EXPECT_THAT(refusal_of_header(entry("F32", "[3]", "[0, 8]"), 8), HasSubstr("does not fit"));
  EXPECT_THAT(refusal_of_header(entry("F32", "[4294967296, 4294967296]", "[0, 0]"), 0), HasSubstr("does not fit"));
  EXPECT_THAT(refusal_of_header(entry("F32", "[-2]", "[0, 8]"), 8), HasSubstr("impossible shape"));
  EXPECT_THAT(refusal_of_header(R"({"a": 1})", 0), HasSubstr("damaged header"));
  EXPECT_THAT(refusal_of_header("{ not JSON", 0), HasSubstr("not valid JSON"));
  EXPECT_THAT(refusal_of([&] {
                TensorStore(*open_model(
                    write("lfs/model.safetensors", "version https://git-lfs.github.com").parent_path(), ""));
              }),
              HasSubstr("git lfs pull"));
}

TEST_F(Weights, MustAgreeWithTheConfig) {
  const OrderedJson grouped{{"new_decoder_architecture", true}, {"num_kv_heads", 2}};
  EXPECT_THAT(refusal_of_mismatch(tiny_falcon(grouped), tiny_falcon({{"n_head_kv", 4}})),
              HasSubstr("query_key_value.weight' has shape [128, 64], but config.json implies [192, 64]"));
  EXPECT_THAT(refusal_of_mismatch(tiny_llama(), tiny_llama({{"num_hidden_layers", 4}})),
              HasSubstr("layers.3.input_layernorm.weight' is missing"));
  EXPECT_THAT(refusal_of_mismatch(tiny_llama(), tiny_llama({{"num_hidden_layers", 2}})), HasSubstr("has no place"));
  EXPECT_THAT(refusal_of_mismatch(tiny_llama({{"mlp_bias", true}}), tiny_llama()),
              HasSubstr("down_proj.bias' has no place"));
}

TEST_F(Weights, AnIndexCannotNameAFileOutsideTheFolder) {
  write_model(tiny_llama(), at("elsewhere"));
  write("model/model.safetensors.index.json", R"({"weight_map": {"a": "../elsewhere/model.safetensors"}})");
  EXPECT_THAT(refusal_of([&] { TensorStore(*open_model(at("model"), "")); }), HasSubstr("has no ../elsewhere"));
}

TEST(GptqFormat, ZeroPointsAreStoredLessOne) {
  const auto words = [](int bits) {
    const HostMatrix matrix = pack_zero_points({"", 64, 32, {bits, 32}}, {}, -1);
    const auto all = matrix.span<std::uint32_t>();
    return std::vector<std::uint32_t>(all.end() - std::min(bits, 3), all.end());
  };
  EXPECT_THAT(words(2), testing::Each(0x55555555U));
  EXPECT_THAT(words(3), testing::ElementsAre(0xDB6DB6DBU, 0xB6DB6DB6U, 0x6DB6DB6DU));
  EXPECT_THAT(words(4), testing::Each(0x77777777U));
  EXPECT_THAT(words(8), testing::Each(0x7F7F7F7FU));
}

TEST(GptqFormat, ThreeBitCodesStraddleWords) {
  const auto word = [](Index index) { return packed_word(index, 3, [](Index i) { return i % 8; }); };
  EXPECT_THAT((std::array{word(0), word(1), word(2)}), testing::ElementsAre(0x88FAC688U, 0xC688FAC6U, 0xFAC688FAU));
}

}  // namespace
}  // namespace gptq::test
