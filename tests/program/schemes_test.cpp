// Quantized activations and pruning, through the program.

#include "storage/tensors/safetensors.h"
#include "tests/support/program.h"

namespace gptq::test {
namespace {

using testing::AllOf;

class Schemes : public WithProgram {
 protected:
  Schemes() { write("tokens.jsonl", as_json_lines(random_samples(std::vector<Index>(12, 100)))); }

  void give_outlier_channels() const {
    for (const char* norm : {"0.input_layernorm", "1.post_attention_layernorm", "2.input_layernorm"})
      overwrite_tensor(at("model"), fmt::format("model.layers.{}.weight", norm), {1, 12, 1, 8});
  }

  [[nodiscard]] Json group() const {
    return Json::parse(read_file(at("out/config.json")))["quantization_config"]["config_groups"]["group_0"];
  }
  [[nodiscard]] Json statistics() const { return Json::parse(read_file(at("out/report.json")))["statistics"]; }
  [[nodiscard]] TensorTable tensors() const { return read_safetensors_header(File::open(at("out/model.safetensors"))); }

  /// One byte for each weight of a model with quantized activations.
  [[nodiscard]] std::string codes() const {
    const std::string file = weights_of("out");
    std::string all;
    for (const auto& [name, tensor] : tensors())
      all += tensor.dtype == "I8" ? file.substr(tensor.offset, tensor.bytes) : "";
    return all;
  }
};

TEST_F(Schemes, W8a8IsWrittenAsVllmServesIt) {
  const double divergence = divergence_with("--scheme w8a8");
  EXPECT_EQ(group(), Json::parse(R"({"targets": ["Linear"], "format": "int-quantized",
    "weights": {"num_bits": 8, "type": "int", "symmetric": true, "strategy": "channel", "group_size": null,
                "dynamic": false},
    "input_activations": {"num_bits": 8, "type": "int", "symmetric": true, "strategy": "token", "group_size": null,
                          "dynamic": true}})"));
  EXPECT_EQ(tensors().at("model.layers.0.mlp.down_proj.weight").shape, (Shape{64, 192}));
  EXPECT_EQ(tensors().at("model.layers.0.mlp.down_proj.weight_scale").shape, (Shape{64, 1}));
  // The inputs really are rounded in `eval`.
  EXPECT_THAT(divergence / divergence_with("--bits 8 --group-size -1"), AllOf(testing::Gt(1.3), testing::Lt(15)));
}

TEST_F(Schemes, CoarserOnesLoseMore) {
  std::vector<double> divergences;
  for (const std::string options : {"--scheme w8a8", "--scheme w8a8 --activations tensor", "--scheme fp8",
                                    "--scheme w4a8", "--activations token --activation-bits 4"})
    divergences.push_back(divergence_with(options));
  EXPECT_TRUE(std::ranges::is_sorted(divergences)) << testing::PrintToString(divergences);
  EXPECT_LT(divergences.back(), 0.2);
}

TEST_F(Schemes, EqualizingAndRefittingEachLowerTheError) {
  give_outlier_channels();
  const std::string options = "--bits 8 --activations tensor --activation-bits 4";
  const double plain = divergence_with(options + " --no-equalize --no-refit");
  EXPECT_LT(divergence_with(options + " --no-refit"), 0.8 * plain);
  EXPECT_LT(divergence_with(options + " --no-equalize"), 0.95 * plain);
}

TEST_F(Schemes, AStoredScaleComesFromAllRanks) {
  const auto scale_on = [&](int ranks) {
    divergence_with("--scheme w8a8 --activations tensor", ranks);
    const TensorInfo scale = tensors().at("model.layers.0.self_attn.v_proj.input_scale");
    return weights_of("out").substr(scale.offset, scale.bytes);
  };
  write("tokens.jsonl", as_json_lines({Tokens(90, 7), random_samples({90})[0], Tokens(90, 9)}));
  EXPECT_EQ(scale_on(3), scale_on(0));
}

TEST_F(Schemes, AnInputThatIsNeverNegativeUsesItsWholeRange) {
  write_model(tiny_llama({{"model_type", "opt"}, {"ffn_dim", 128}, {"num_key_value_heads", nullptr}}), at("model"));
  EXPECT_LT(divergence_with("--scheme w8a8 --activations tensor"), 1e-3);
  const TensorInfo zero = tensors().at("model.decoder.layers.1.fc2.input_zero_point");
  EXPECT_EQ(static_cast<std::int8_t>(weights_of("out")[zero.offset]), -128);
  EXPECT_EQ(statistics()["activation_quantizers"]["sign"], (Json{{"signed", 15}, {"unsigned", 3}}));
}

TEST_F(Schemes, PruningLeavesExactlyThatShareOfZerosAndCountsThem) {
  const Outcome outcome = run("quantize model --calibration tokens.jsonl -o out --scheme w8a8 --sparsity 0.85", 2);
  const std::string all = codes();
  const double share = static_cast<double>(std::ranges::count(all, 0)) / static_cast<double>(all.size());
  EXPECT_NEAR(share, 0.85, 0.001);
  EXPECT_DOUBLE_EQ(statistics()["sparsity_of_pruned_layers"], share);
  EXPECT_LT(statistics()["sparsity"], 0.7);  // the embedding and the head are left alone
  EXPECT_EQ(statistics()["weight_quantizers"]["granularity"], (Json{{"per channel", 21}}));
  const std::string line = fmt::format("{:.2f}% of the pruned layers", 100 * share);
  EXPECT_THAT(outcome.log, AllOf(HasSubstr(line), testing::ContainsRegex("layers.2.mlp.up_proj +192 x 64")));
  EXPECT_THAT(read_file(at("out/report.html")), HasSubstr(line));
}

TEST_F(Schemes, TwoOfEveryFourNeighboursAreZero) {
  for (const std::string recipe : {"default", "best", "classic", "rtn"}) {
    divergence_with("--scheme w4a8 --sparsity 2:4 --recipe " + recipe);
    const std::string all = codes();
    ASSERT_EQ(all.size(), 3 * (192 * 64 + 3 * 192 * 64));
    Index broken = 0;
    for (auto run = all.begin(); run != all.end(); run += 4) broken += std::count(run, run + 4, 0) < 2 ? 1 : 0;
    EXPECT_EQ(broken, 0) << recipe;
  }
}

TEST_F(Schemes, PruningInTheSweepBeatsPruningByMagnitude) {
  give_outlier_channels();
  for (const std::string options : {"--sparsity 0.5", "--sparsity 2:4", "--sparsity 0.6 --asym --bits 3"}) {
    const double by_magnitude = divergence_with(options + " --recipe rtn");
    EXPECT_LT(divergence_with(options), 0.7 * by_magnitude) << options;
    EXPECT_GE(statistics()["sparsity_of_pruned_layers"], 0.5);
  }
}

TEST_F(Schemes, SensitiveModulesKeepMoreWeights) {
  overwrite_tensor(at("model"), "model.layers.1.post_attention_layernorm.weight", std::vector(64, 8.0F));
  const double even = divergence_with("--bits 8 --sparsity 0.6 --even-sparsity");
  EXPECT_LT(divergence_with("--bits 8 --sparsity 0.6"), 0.7 * even);
  EXPECT_LT(statistics()["modules"][12]["sparsity"], 0.55);
}

TEST_F(Schemes, ResumeToTheSameBytesAndKnowTheirOptions) {
  const std::string options = "--scheme w8a8 --activations tensor --sparsity 0.5";
  quantize("out", options, 2);
  const std::string unbroken = weights_of("out");
  fs::remove(at("out/config.json"));
  fs::remove(at("out/checkpoint/layer-0002.h5"));
  EXPECT_THAT(refusal("quantize model --calibration tokens.jsonl -o out --scheme w8a8 --sparsity 0.5"),
              HasSubstr("--activations"));
  EXPECT_EQ(quantize("out", options, 2)["resumed_layers"], 2);
  EXPECT_TRUE(weights_of("out") == unbroken);
  EXPECT_THAT(refusal("export out --format gptq"), HasSubstr("no place for quantized activations"));
  ASSERT_EQ(run("export out -o again").code, 0);
  EXPECT_TRUE(weights_of("again") == unbroken);
}

TEST_F(Schemes, ThatNoServerRunsAreNamedBeforehand) {
  EXPECT_THAT(run("quantize model --dry-run --scheme w8a8").output, Not(HasSubstr("vLLM")));
  EXPECT_THAT(run("quantize model --dry-run --activations token --activation-bits 4").output,
              HasSubstr("vLLM (these weights with these activations)"));
  for (const auto& [options, message] : {std::pair{"--scheme w8a8 --bits 4", "excludes"},
                                         {"--scheme w8a8 --format gptq", "no place"},
                                         {"--activations tensor --recipe rtn", "needs calibration"},
                                         {"--activation-bits 4", "needs --activations"},
                                         {"--sparsity 1", "0 to 0.99"},
                                         {"--sparsity 50%", "0 to 0.99"},
                                         {"--sparsity 1:4", "2:4"}})
    EXPECT_THAT(refusal(std::string("quantize model ") + options), HasSubstr(message));
}

}  // namespace
}  // namespace gptq::test
