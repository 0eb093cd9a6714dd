// The choice of format, and what is refused. loaders/check.py holds these rules against the real loaders.

#include "tests/support/program.h"

namespace gptq::test {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;

const char* const kExperts = R"({"model_type": "qwen3_moe", "num_experts": 2, "num_experts_per_tok": 1,
                                 "moe_intermediate_size": 32})";

class Loaders : public WithProgram {
 protected:
  [[nodiscard]] std::string format_for(const std::string& options) const {
    return run("quantize model --dry-run --json " + options).json()["format"];
  }
  [[nodiscard]] Json settings_of(const std::string& output) const {
    return Json::parse(read_file(at(output) / "config.json"))["quantization_config"];
  }
  void use(const Config& config) const { write_model(config, at("model")); }
};

TEST_F(Loaders, DecideTheDefaultFormat) {
  for (const char* options :
       {"", "--bits 8", "--bits 3", "--act-order", "--skip o_proj", "--asym --loader transformers"})
    EXPECT_EQ(format_for(options), "gptq") << options;
  for (const char* options : {"--asym", "--group-size -1", "--skip layers.0", "--override mlp=8", "--target-bits 5"})
    EXPECT_EQ(format_for(options), "compressed-tensors") << options;
  for (const Config& config : {tiny_falcon(), tiny_llama(OrderedJson::parse(kExperts))}) {
    use(config);
    EXPECT_EQ(format_for(""), "compressed-tensors");
    EXPECT_EQ(format_for("--loader gptqmodel"), "gptq");
  }
}

TEST_F(Loaders, ThatWouldMisreadAModelStopTheJobUnlessAnotherIsNamed) {
  use(tiny_llama(OrderedJson::parse(kExperts)));
  EXPECT_THAT(refusal("quantize model --format gptq"),
              AllOf(HasSubstr("transformers may load this model and compute wrongly"),
                    HasSubstr("--format compressed-tensors"), HasSubstr("--loader vllm")));
  EXPECT_THAT(refusal("quantize model --override layers.1.mlp.experts=8"), HasSubstr("--loader vllm"));
  EXPECT_THAT(refusal("quantize model --act-order --loader vllm"), HasSubstr("vLLM cannot load"));
  EXPECT_FALSE(fs::exists(at("model-gptq")));

  quantize("out", "--format gptq --loader vllm --skip layers.1.mlp.experts");
  EXPECT_EQ(settings_of("out")["dynamic"],
            Json({{R"(-:model\.layers\.1\.((mlp|block_sparse_moe|mixer)\.)?experts(\..*)?$)", Json::object()}}));
  EXPECT_THAT(read_file(at("out/README.md")), AllOf(HasSubstr("vllm serve"), Not(HasSubstr("from_pretrained"))));
  EXPECT_EQ(run("export out").code, 0);
  EXPECT_EQ(settings_of("out")["quant_method"], "gptq");
  EXPECT_THAT(refusal("export out --loader transformers"), HasSubstr("compute wrongly"));
}

TEST_F(Loaders, GetCodeOnTheCardWhereTheyFailWithout) {
  use(tiny_falcon());
  quantize("out");
  EXPECT_THAT(read_file(at("out/README.md")), HasSubstr("FalconPreTrainedModel._init_weights"));
  EXPECT_THAT(refusal("export out --format gptq"), HasSubstr("Falcon as gptq"));
}

TEST_F(Loaders, GetBloomsAttentionInFloatsUnlessVllmIsLeftOut) {
  use(tiny_llama({{"model_type", "bloom"}, {"num_key_value_heads", nullptr}}));
  quantize("out");
  EXPECT_THAT(weights_of("out"), HasSubstr("query_key_value.weight"));
  EXPECT_THAT(refusal("quantize model --calibration tokens.jsonl -o out --loader transformers"), HasSubstr("--loader"));
  quantize("whole", "--loader transformers");
  EXPECT_THAT(weights_of("whole"), HasSubstr("query_key_value.qweight"));
}

TEST_F(Loaders, AreKeptOutOfAVisionTower) {
  const Config text = tiny_llama({{"model_type", "gemma3_text"}, {"head_dim", 16}});
  use({{{"model_type", "gemma3"}, {"dtype", "bfloat16"}, {"text_config", text.values()}}, "config.json"});
  quantize("out");
  EXPECT_TRUE(settings_of("out")["dynamic"].contains("-:.*vision_tower.*"));
  ASSERT_EQ(run("export out --format compressed-tensors").code, 0);
  EXPECT_THAT(settings_of("out")["ignore"].get<std::vector<std::string>>(), Contains("re:.*vision_tower.*"));
}

TEST_F(Loaders, FindModulesOfMixedWidthsUnderAnyPrefix) {
  quantize("out", "--override 'layers.[02].mlp.down=8'");
  EXPECT_THAT(settings_of("out")["config_groups"]["group_1"]["targets"].get<std::vector<std::string>>(),
              ElementsAre(R"(re:(.*\.)?layers\.(0|2)\.mlp\.down_proj$)"));
  EXPECT_LT(divergence_of("out"), divergence_with("--format gptq") * 1.5);
}

}  // namespace
}  // namespace gptq::test
