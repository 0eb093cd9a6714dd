// Mixtures of experts and encoders, beyond their logits.

#include "model/forward/routing.h"
#include "storage/tensors/safetensors.h"
#include "tests/support/program.h"

namespace gptq::test {
namespace {

using testing::ElementsAre;

TEST(Routing, GivesARareExpertOtherTokensThatCountForNothing) {
  Routing routing({.experts = 3, .chosen = 1});
  for (int token = 0; token < 128; ++token)
    routing.add(token == 5 ? std::vector{0.0F, 0.0F, 0.0F} : std::vector{0.0F, 1.0F, -1.0F});
  routing.top_up();
  EXPECT_THAT((std::array{routing.of(0).chosen, routing.of(1).chosen, routing.of(2).chosen}), ElementsAre(1, 127, 0));
  const Routing::Route& rare = routing.of(0);
  ASSERT_EQ(rare.tokens.size(), 64);
  EXPECT_EQ(std::ranges::count(rare.shares, 0.0F), 63);
  EXPECT_FLOAT_EQ(rare.shares[std::ranges::find(rare.tokens, 5) - rare.tokens.begin()], 1.0F / 3);
  EXPECT_GT(rare.tokens.back(), 120);
}

class Experts : public WithProgram {
 protected:
  Experts() {
    write_model(tiny_llama({{"model_type", "mixtral"},
                            {"num_hidden_layers", 2},
                            {"intermediate_size", 64},
                            {"num_local_experts", 4},
                            {"max_position_embeddings", 1024}}),
                at("model"));
  }

  /// The mean over the experts' linears of their error, as a share of plain rounding's.
  [[nodiscard]] double error_of_experts(const std::string& output) const {
    const Json report = Json::parse(read_file(at(output + "/report.json")));
    std::vector<double> shares;
    for (const Json& layer : report["layers"]) {
      for (const Json& module : layer["modules"]) {
        if (module.contains("tokens"))
          shares.push_back(module["error"].get<double>() / module["plain_rounding_error"].get<double>());
      }
    }
    return std::reduce(shares.begin(), shares.end()) / static_cast<double>(shares.size());
  }

  /// Plain rounding has a share of 1.
  void expect_solved_alike(const std::string& output, const std::string& other) const {
    EXPECT_LT(error_of_experts(output), 0.7);
    EXPECT_NEAR(error_of_experts(output), error_of_experts(other), 0.04);
  }
};

TEST_F(Experts, OneThatIsNeverChosenIsStoredLikeTheOthers) {
  // Ties go to the first experts.
  overwrite_tensor(at("model"), "model.layers.1.block_sparse_moe.gate.weight", std::vector(4 * 64, 0.0F));
  quantize("out", "--format gptq --loader vllm", 3);
  const Json modules = Json::parse(read_file(at("out/report.json")))["layers"][1]["modules"];
  EXPECT_EQ(modules[5]["tokens"], 426);
  EXPECT_EQ(modules.back()["tokens"], 0);
  EXPECT_LT(modules.back()["error"], modules.back()["plain_rounding_error"]);
  const TensorTable tensors = read_safetensors_header(File::open(at("out/model.safetensors")));
  EXPECT_TRUE(tensors.contains("model.layers.1.block_sparse_moe.experts.3.w2.qweight"));
  EXPECT_TRUE(tensors.contains("model.layers.1.block_sparse_moe.gate.weight"));
  EXPECT_THAT(read_file(at("out/quantize_config.json")),
              testing::AllOf(Not(HasSubstr("moe.gate")), Not(HasSubstr("dynamic"))));
}

TEST_F(Experts, UsedOnOneRankOnlyKeepTheCollectivesInOrder) {
  write("tokens.jsonl", as_json_lines(random_samples({200, 1})));
  quantize("alone");
  quantize("shared", "", 3);
  expect_solved_alike("shared", "alone");
  EXPECT_NEAR(divergence_of("shared", 3), divergence_of("shared"), 0.01 * divergence_of("shared"));
}

TEST_F(Experts, SpreadOverChunksGiveEachSampleWhatItGetsAlone) {
  const Samples samples = random_samples({900, 800, 700, 600, 300});
  double loss = 0;
  for (const Tokens& sample : samples) {
    write("one.jsonl", as_json_lines({sample}));
    loss += std::log(run("eval model --text one.jsonl --json").json()["perplexity"].get<double>()) *
            static_cast<double>(sample.size() - 1);
  }
  write("all.jsonl", as_json_lines(samples));
  EXPECT_NEAR(std::log(run("eval model --text all.jsonl --json").json()["perplexity"].get<double>()), loss / 3295,
              1e-5);
}

TEST_F(Experts, OfALayerShareOneWidthAndResume) {
  quantize("out", R"(--loader vllm --recipe best --override 'layers\.0.*experts\.2\.w2=8')");
  EXPECT_EQ(Json::parse(read_file(at("out/report.json")))["layers"][0]["modules"][5]["bits"], 8);
  const std::string unbroken = weights_of("out");
  fs::remove(at("out/config.json"));
  fs::remove(at("out/checkpoint/layer-0001.h5"));
  quantize("out", R"(--loader vllm --recipe best --override 'layers\.0.*experts\.2\.w2=8')");
  EXPECT_TRUE(weights_of("out") == unbroken);
}

TEST_F(Experts, DealtToRanksGetWhatTheyGetOnOne) {
  for (const std::string options : {"--bits 4", "--target-bits 3.5", "--scheme w4a8 --activations tensor"}) {
    ASSERT_EQ(shell("rm -rf alone dealt").code, 0);
    quantize("alone", options);
    quantize("dealt", options, 3);
    SCOPED_TRACE(options);
    expect_solved_alike("dealt", "alone");
  }
}

TEST_F(Experts, CalibrateOnTheirOwnText) {
  quantize("out");
  ASSERT_EQ(run("quantize model --calibration self --samples 8 --seq-len 64").code, 0);
  EXPECT_LT(divergence_of("model-gptq"), 5 * divergence_of("out"));
}

using Encoder = WithProgram;

TEST_F(Encoder, IsScoredByItsStatesAndKeepsItsDecoder) {
  const std::string source = fixtures() / "models/t5";
  write("tokens.jsonl", as_json_lines(random_samples({70, 70, 70}, 48)));
  ASSERT_EQ(run(fmt::format("quantize '{}' --calibration tokens.jsonl --bits 8 -o out", source)).code, 0);
  const Json result = run(fmt::format("eval out --reference '{}' --text tokens.jsonl --json", source)).json();
  EXPECT_THAT(result["relative_error"].get<double>(), testing::AllOf(testing::Gt(1e-4), testing::Lt(0.03)));
  EXPECT_THAT(refusal("eval out --text tokens.jsonl"), HasSubstr("no perplexity"));
  EXPECT_TRUE(read_safetensors_header(File::open(at("out/model.safetensors")))
                  .contains("decoder.block.0.layer.1.EncDecAttention.q.weight"));
}

}  // namespace
}  // namespace gptq::test
