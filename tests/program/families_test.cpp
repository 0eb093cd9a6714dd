// Families whose layers carry more than one residual stream, or have states, chained stages or stacked experts, through
// all that a job can do.

#include "storage/tensors/safetensors.h"
#include "storage/tensors/tensor_store.h"
#include "tests/support/program.h"

namespace gptq::test {
namespace {

class WithFamily : public WithProgram {
 protected:
  void use(const std::string& fixture) const {
    fs::remove_all(at("model"));
    fs::copy(fixtures() / "models" / fixture, at("model"));
    write("tokens.jsonl", as_json_lines(random_samples({70, 70, 33, 70, 2, 70}, 48)));
  }

  [[nodiscard]] TensorTable tensors_in(const std::string& folder) const {
    return read_safetensors_header(File::open(at(folder + "/model.safetensors")));
  }
};

class Families : public WithFamily, public testing::WithParamInterface<std::string> {
 protected:
  Families() { use(GetParam()); }
};

TEST_P(Families, ResumeAndExportWithTheSameBytes) {
  const std::string options = "--bits 8 --recipe best --loader gptq-dist";
  quantize("out", options, 2);
  const std::string unbroken = weights_of("out");
  fs::remove(at("out/config.json"));
  fs::remove(at("out/checkpoint/layer-0001.h5"));
  quantize("out", options, 2);
  EXPECT_TRUE(weights_of("out") == unbroken);
  ASSERT_EQ(run("export out -o again").code, 0);
  EXPECT_TRUE(weights_of("again") == unbroken);
}

TEST_P(Families, TakeASensitivityPassAndRoundedActivations) {
  const double plain = divergence_with("--bits 8");
  const double pruned = divergence_with("--scheme w8a8 --activations tensor --sparsity 0.1 --loader gptq-dist", 3);
  EXPECT_LT(plain, 0.03);
  EXPECT_THAT(pruned, testing::AllOf(testing::Gt(plain), testing::Lt(0.3)));
}

INSTANTIATE_TEST_SUITE_P(Fixtures, Families,
                         testing::Values("granitemoeshared", "qwen3_next", "qwen4_moe", "deepseek_v3_fp8", "gemma4_moe",
                                         "gemma4_shared_keys", "nemotron_h_latent_experts"),
                         [](const auto& test) { return test.param; });

using Sources = WithFamily;

TEST_F(Sources, StackedExpertsAreWrittenOneByOneUnlessTheyStayInFloats) {
  use("granitemoe");
  quantize("out", "--bits 8 --loader gptq-dist --format compressed-tensors --skip 'layers.0.*experts'");
  const TensorTable tensors = tensors_in("out");
  EXPECT_TRUE(tensors.contains("model.layers.0.block_sparse_moe.input_linear.weight"));
  EXPECT_FALSE(tensors.contains("model.layers.1.block_sparse_moe.input_linear.weight"));
  EXPECT_TRUE(tensors.contains("model.layers.1.block_sparse_moe.experts.3.up_proj.weight_packed"));
  EXPECT_THAT(read_file(at("out/config.json")), HasSubstr("see_the_model_card"));
  EXPECT_LT(divergence_of("out"), 0.001);
}

TEST_F(Sources, APredictionLayerIsDecodedCarriedOverAndLeftInFloats) {
  use("deepseek_v3_fp8");
  quantize("out", "--bits 8");
  EXPECT_EQ(tensors_in("out").at("model.layers.2.eh_proj.weight").dtype, "F32");
  EXPECT_THAT(weights_of("out"), Not(HasSubstr("scale_inv")));
  EXPECT_THAT(
      Json::parse(read_file(at("out/config.json")))["quantization_config"]["ignore"].get<std::vector<std::string>>(),
      testing::Contains(R"(re:.*layers\.2\..*)"));
}

TEST_F(Sources, AWrappedModelIsReadUnderEitherPrefix) {
  use("qwen3_5");
  quantize("published", "--bits 8");
  const auto files = open_model(fixtures() / "models/qwen3_5", "");
  TensorStore store(*files);
  store.rename([](std::string name) {
    if (name.starts_with("model.visual.")) return name.erase(0, std::string_view("model.").size());
    if (name.starts_with("model.")) name.erase(0, std::string_view("model.language_model.").size()).insert(0, "model.");
    return name;
  });
  fs::remove(at("model/model.safetensors"));
  const SafetensorsWriter writer(at("model/model.safetensors"), store.table());
  for (const auto& entry : store.table())
    store.stream(entry.first,
                 [&](Index offset, std::span<const std::byte> bytes) { writer.write(entry.first, offset, bytes); });
  quantize("renamed", "--bits 8");
  EXPECT_TRUE(weights_of("renamed") == weights_of("published"));
}

}  // namespace
}  // namespace gptq::test
