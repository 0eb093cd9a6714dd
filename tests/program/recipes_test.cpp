// The recipes, grids and formats, through the program.

#include "coordinator/recipe/widths.h"
#include "storage/tensors/safetensors.h"
#include "tests/support/program.h"

namespace gptq::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;

class Recipes : public WithProgram {
 protected:
  [[nodiscard]] Json settings_of(const std::string& output) const {
    return Json::parse(read_file(at(output) / "config.json"))["quantization_config"];
  }
  [[nodiscard]] TensorTable tensors_of(const std::string& folder) const {
    return read_safetensors_header(File::open(at(folder) / "model.safetensors"));
  }
};

TEST_F(Recipes, EachBeatsTheSimplerOne) {
  write("tokens.jsonl", as_json_lines(random_samples(std::vector<Index>(16, 200))));
  std::vector<double> divergences;
  for (const std::string recipe : {"best", "default", "classic", "rtn"})
    divergences.push_back(divergence_with("--recipe " + recipe));
  EXPECT_TRUE(std::ranges::is_sorted(divergences)) << testing::PrintToString(divergences);
  EXPECT_LT(divergences[0], divergences[3] / 2);
  EXPECT_NEAR(divergence_with("--recipe best", 3), divergences[0], 0.15 * divergences[0]);
  EXPECT_LT(divergence_with("--asym"), divergences[1]);
}

TEST_F(Recipes, PlainRoundingNeedsNoCalibrationAndNoTokenizer) {
  fs::remove(at("model/tokenizer.json"));
  const Outcome outcome = run("quantize model --recipe rtn --json", 2);
  ASSERT_EQ(outcome.code, 0) << outcome.log;
  EXPECT_EQ(outcome.json()["tokens"], 0);
  const std::string unbroken = weights_of("model-gptq");
  fs::remove(at("model-gptq/config.json"));
  fs::remove(at("model-gptq/checkpoint/layer-0001.h5"));
  EXPECT_EQ(run("quantize model --recipe rtn --json").json()["resumed_layers"], 1);
  EXPECT_TRUE(weights_of("model-gptq") == unbroken);
}

TEST_F(Recipes, BestUntiesTheHeadAndSaysSo) {
  write_model(tiny_llama({{"tie_word_embeddings", true}}), at("model"));
  EXPECT_THAT(run("quantize model --recipe best --dry-run").output, HasSubstr("a tied head is untied"));
  EXPECT_LT(divergence_with("--recipe best"), 0.02);
  EXPECT_EQ(Json::parse(read_file(at("out/config.json")))["tie_word_embeddings"], false);
  EXPECT_TRUE(tensors_of("out").contains("lm_head.weight"));
  EXPECT_THAT(read_file(at("out/README.md")), HasSubstr("Merge adapters first"));
}

TEST_F(Recipes, ALayerNormThatCannotBeFoldedIsNotRotated) {
  write_model(tiny_falcon({{"dtype", "float32"}}), at("model"));
  overwrite_tensor(at("model"), "transformer.h.1.input_layernorm.weight", {0});
  const Outcome outcome = run("quantize model --calibration tokens.jsonl --recipe best --skip . -o out");
  EXPECT_THAT(outcome.log, HasSubstr("transformer.h.1.input_layernorm has a bias too large"));
  EXPECT_LT(divergence_of("out"), 1e-6);
}

TEST_F(Recipes, EveryGridReadsBackTheSameFromBothFormats) {
  for (const std::string grid :
       {"2 --asym --group-size 32", "3 --asym --act-order", "3 --group-size -1", "4 --act-order --recipe classic",
        "8 --asym --group-size -1", "4 --override down=8 --skip 0.self_attn"}) {
    const double as_gptq = divergence_with("--bits " + grid);
    EXPECT_LT(as_gptq, grid[0] == '2' ? 0.2 : grid[0] == '8' ? 1e-4 : 0.05) << grid;
    ASSERT_EQ(run("export out --format compressed-tensors").code, 0);
    EXPECT_EQ(settings_of("out")["quant_method"], "compressed-tensors");
    EXPECT_FALSE(fs::exists(at("out/quantize_config.json")));
    EXPECT_EQ(divergence_of("out"), as_gptq) << grid;
    const std::string exported = weights_of("out");
    fs::remove_all(at("out"));
    quantize("out", "--format compressed-tensors --bits " + grid);
    EXPECT_TRUE(weights_of("out") == exported) << grid;
  }
}

TEST_F(Recipes, AnAllPositiveGroupGetsAZeroPointOfOne) {
  overwrite_tensor(at("model"), "model.layers.0.self_attn.q_proj.weight", std::vector(64, 0.25F));
  for (const std::string recipe : {"default", "classic", "rtn"}) {
    quantize(recipe, "--format gptq --asym --recipe " + recipe);
    const TensorInfo zeros = tensors_of(recipe).at("model.layers.0.self_attn.q_proj.qzeros");
    EXPECT_EQ(weights_of(recipe)[zeros.offset] & 15, 0) << recipe;  // stored less one
  }
}

TEST_F(Recipes, RulesApplyToWholeFusedLayersAndReachTheConfig) {
  const Outcome outcome = run(
      R"(quantize model --calibration tokens.jsonl -o out --format gptq --skip o_proj --skip lm_head --override '\.1\..*v_proj=8')");
  EXPECT_THAT(outcome.log, HasSubstr("will not load in: transformers (mixed widths as gptq)"));
  const TensorTable tensors = tensors_of("out");
  EXPECT_EQ(tensors.at("model.layers.1.self_attn.q_proj.qweight").shape[0], 16);
  EXPECT_EQ(tensors.at("model.layers.2.self_attn.v_proj.qweight").shape[0], 8);
  const TensorInfo kept = tensors.at("model.layers.2.self_attn.o_proj.weight");
  EXPECT_THAT(weights_of("model"), HasSubstr(weights_of("out").substr(kept.offset, kept.bytes)));

  const Json settings = settings_of("out");
  EXPECT_EQ(settings["modules_in_block_to_quantize"].size(), 3);
  EXPECT_EQ(settings["dynamic"].size(), 4);
  EXPECT_EQ(
      settings["dynamic"]
              [R"(+:model\.layers\.1\.(self_attn\.q_proj|self_attn\.k_proj|self_attn\.v_proj|self_attn\.qkv_proj)$)"]
              ["bits"],
      8);
  EXPECT_TRUE(settings["dynamic"].contains(R"(-:model\.layers\.0\.(self_attn\.o_proj)$)"));
}

TEST_F(Recipes, ThePlanNamesTheLoadersThatWillRefuse) {
  const auto refusals = [&](const std::string& options) {
    return run("quantize model --dry-run --json " + options).json()["refused_by"].get<std::vector<std::string>>();
  };
  EXPECT_THAT(refusals("--recipe best"), testing::IsEmpty());
  EXPECT_THAT(refusals("--bits 3"),
              testing::UnorderedElementsAre(HasSubstr("vLLM"), HasSubstr("SGLang"), HasSubstr("TGI")));
  EXPECT_THAT(refusals("--act-order"), ElementsAre(AllOf(HasSubstr("vLLM"), HasSubstr("--act-order"))));
}

TEST_F(Recipes, ChoicesThatMakeNoSenseAreRefused) {
  for (const auto& [options, message] : {std::pair{"--recipe quick", "--recipe"},
                                         {"--recipe rtn --equalize", "needs calibration"},
                                         {"--skip 'q_proj('", "not a regular expression"},
                                         {R"(--skip '^(.*)*(.*)*(.*)*\d{3}')", "backtracks too much"},
                                         {"--skip qproj", "matches no module"},
                                         {"--override q_proj=5", "must end in"},
                                         {"--override lm_head=8", "matches no module"},
                                         {"--damp nan", "--damp"},
                                         {"--target-bits 1.5", "--target-bits"},
                                         {"--target-bits 3 --bits 4", "excludes"},
                                         {"--target-bits 3 --override mlp=8", "out of reach"}}) {
    EXPECT_THAT(refusal(std::string("quantize model ") + options), HasSubstr(message));
    EXPECT_FALSE(fs::exists(at("model-gptq")));
  }
}

TEST_F(Recipes, ATargetGivesTheBitsToTheModulesThatMatter) {
  // Layer 1's MLP now drowns the rest of the model.
  overwrite_tensor(at("model"), "model.layers.1.post_attention_layernorm.weight", std::vector(64, 8.0F));
  const double measured = divergence_with("--target-bits 3.5", 2);
  const Json report = Json::parse(read_file(at("out/report.json")));
  EXPECT_THAT(report["mean_bits"].get<double>(), AllOf(testing::Le(3.5), testing::Gt(3.4)));
  EXPECT_GE(report["layers"][1]["modules"][5]["bits"], 4);
  EXPECT_LT(measured, divergence_with("--bits 4 --override 'layers.1|layers.2.mlp.up=3'") / 2);
}

TEST(Widths, GoWhereTheySaveTheMostForEachBit) {
  const Architecture model =
      describe(tiny_llama({{"num_hidden_layers", 1}, {"intermediate_size", 64}, {"num_key_value_heads", 2}}));
  const Grid three{3, 32};
  const QuantizationLayout layout =
      share_bits({.grids = {{three, three, three, three}}}, model, {1, 100, 1, 1e-3}, {{3, {}, {}, {}}}, 3.01);
  std::vector<int> bits;
  for (const auto& grid : layout.grids[0]) bits.push_back(grid.value().bits);
  EXPECT_THAT(bits, ElementsAre(3, 4, 3, 2));
}

}  // namespace
}  // namespace gptq::test
