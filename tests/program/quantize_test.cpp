// What `quantize` and `eval` give, through the program.

#include "kernels/core/matrix.h"
#include "storage/tensors/safetensors.h"
#include "tests/support/local_hub.h"
#include "tests/support/program.h"

namespace gptq::test {
namespace {

using testing::ElementsAre;

class Quantize : public WithProgram {
 protected:
  [[nodiscard]] TensorTable tensors_of(const std::string& folder) const {
    return read_safetensors_header(File::open(at(folder) / "model.safetensors"));
  }

  [[nodiscard]] std::string tensor(const std::string& folder, const std::string& name) const {
    const TensorInfo info = tensors_of(folder).at(name);
    return weights_of(folder).substr(info.offset, info.bytes);
  }

  /// Rewrites the source model with `change` applied to its tensors.
  void change_tensors(const std::function<void(TensorTable&)>& change) const {
    TensorTable tensors = tensors_of("model");
    change(tensors);
    const std::string before = weights_of("model");
    const SafetensorsWriter writer(at("model/model.safetensors"), tensors);
    for (const auto& [name, info] : tensors)
      writer.write(name, 0, bytes_of(std::string_view(before).substr(info.offset, info.bytes)));
  }
};

TEST_F(Quantize, NeedsNoFlagAndNoDataSet) {
  write("model/tokenizer_config.json", R"({"chat_template": "<|im_start|>{{ role }}"})");
  LocalHub hub;
  hub.add_folder("owner/tiny", at("model"));
  const Outcome outcome = run("quantize owner/tiny", 2);
  ASSERT_EQ(outcome.code, 0) << outcome.log;
  EXPECT_EQ(outcome.output, "tiny-gptq\n");
  EXPECT_THAT(outcome.log, HasSubstr("32 samples, 8192 tokens, from self"));
  EXPECT_THAT(outcome.log, testing::ContainsRegex("layer 1 of 3, [0-9]+ s left"));
  EXPECT_TRUE(fs::exists(at("tiny-gptq/checkpoint/layer-0002.h5")));
  EXPECT_LT(divergence_of("tiny-gptq"), 0.1);
}

TEST_F(Quantize, WritesTheProfileThatEveryLoaderTakes) {
  quantize("out");
  const Json config = Json::parse(read_file(at("out/config.json")));
  EXPECT_EQ(config["quantization_config"], Json::parse(read_file(at("out/quantize_config.json"))));
  Json settings = config["quantization_config"];
  settings.erase("meta");
  EXPECT_EQ(settings,
            Json::parse(R"({"quant_method": "gptq", "bits": 4, "group_size": 64, "sym": true, "desc_act": false,
    "checkpoint_format": "gptq", "lm_head": false, "modules_in_block_to_quantize": [["self_attn.q_proj", "self_attn.k_proj",
    "self_attn.v_proj"], ["self_attn.o_proj"], ["mlp.gate_proj", "mlp.up_proj"], ["mlp.down_proj"]]})"));
  EXPECT_EQ(config["dtype"], "bfloat16");

  std::vector<std::string> of_module;
  for (const auto& [name, info] : tensors_of("out")) {
    if (name.starts_with("model.layers.1.mlp.down_proj"))
      of_module.push_back(fmt::format("{} {} {}", name.substr(29), info.dtype, info.shape));
  }
  EXPECT_THAT(of_module,
              ElementsAre("g_idx I32 [192]", "qweight I32 [24, 64]", "qzeros I32 [3, 8]", "scales F16 [3, 64]"));
  EXPECT_THAT(weights_of("out"), HasSubstr(R"("__metadata__":{"format":"pt"})"));
  for (const char* name : {"lm_head.weight", "model.embed_tokens.weight", "model.layers.2.input_layernorm.weight"}) {
    EXPECT_TRUE(tensor("out", name) == tensor("model", name)) << name;
  }
}

TEST_F(Quantize, CopiesSideFilesByteForByte) {
  const std::string odd = "\xEF\xBB\xBF{ \"a\" :1.0 }\r\n";
  for (const char* name : {"generation_config.json", "LICENSE", "additional_chat_templates/tools.jinja",
                           "pytorch_model.bin", ".env", "onnx/a.json"}) {
    write(std::string("model/") + name, odd);
  }
  quantize("out");
  for (const char* name :
       {"generation_config.json", "LICENSE", "additional_chat_templates/tools.jinja", "tokenizer.json"}) {
    EXPECT_TRUE(read_file(at("out") / name) == read_file(at("model") / name)) << name;
  }
  for (const char* name : {"pytorch_model.bin", ".env", "onnx", "checkpoint/staging"})
    EXPECT_FALSE(fs::exists(at("out") / name)) << name;
}

TEST_F(Quantize, MoreBitsGiveLessError) {
  std::vector<double> divergences;
  for (const char* grid : {"8 --group-size 32", "4 --group-size -1", "3", "2 --group-size 32"}) {
    const std::string output = "out" + std::to_string(divergences.size());
    quantize(output, std::string("--bits ") + grid);
    divergences.push_back(divergence_of(output));
  }
  EXPECT_TRUE(std::ranges::is_sorted(divergences)) << testing::PrintToString(divergences);
  EXPECT_GT(divergences[0], 0);
  EXPECT_LT(divergences[0], divergences[1] / 50);
  EXPECT_LT(divergences[1], 0.02);
}

TEST_F(Quantize, HandlesEveryFalconLayoutAndType) {
  for (const char* layout :
       {R"({"dtype": "float16"})", R"({"new_decoder_architecture": true, "num_kv_heads": 2})",
        R"({"multi_query": false, "parallel_attn": false, "alibi": true, "bias": true, "dtype": "float32"})"}) {
    write_model(tiny_falcon(OrderedJson::parse(layout)), at("model"));
    fs::remove_all(at("out"));
    quantize("out");
    EXPECT_LT(divergence_of("out"), 0.02) << layout;
  }
}

TEST_F(Quantize, KeepsExactlyTheSourcesBiases) {
  write_model(tiny_llama({{"attention_bias", true}}), at("model"));
  change_tensors([](TensorTable& tensors) {
    std::erase_if(tensors, [](const auto& entry) { return entry.first.ends_with("o_proj.bias"); });
  });
  quantize("out", "--group-size -1 --bits 8");
  std::vector<std::string> biases;
  for (const auto& [name, info] : tensors_of("out")) {
    if (name.starts_with("model.layers.0.") && name.ends_with(".bias"))
      biases.push_back(name.substr(25) + ' ' + info.dtype);
  }
  EXPECT_THAT(biases, ElementsAre("k_proj.bias F16", "q_proj.bias F16", "v_proj.bias F16"));
  EXPECT_LT(divergence_of("out"), 1e-3);
}

TEST_F(Quantize, TakesGptNeoxsHeadUnderEitherName) {
  write_model(tiny_llama({{"model_type", "gpt_neox"}}), at("model"));
  quantize("published");
  change_tensors(
      [](TensorTable& tensors) { tensors["lm_head.weight"] = tensors.extract("embed_out.weight").mapped(); });
  quantize("renamed");
  EXPECT_TRUE(weights_of("renamed") == weights_of("published"));
}

TEST_F(Quantize, KeepsOneCopyOfATiedHead) {
  write("model/config.json", tiny_llama({{"tie_word_embeddings", true}}).values().dump());
  quantize("differs");
  EXPECT_TRUE(tensors_of("differs").contains("lm_head.weight"));
  change_tensors([](TensorTable& tensors) { tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"]; });
  quantize("equal");
  EXPECT_FALSE(tensors_of("equal").contains("lm_head.weight"));
  EXPECT_LT(divergence_of("equal"), 0.02);
}

TEST_F(Quantize, DoesNotNarrowActivationsBeyondFloat16) {
  overwrite_tensor(at("model"), "model.layers.0.post_attention_layernorm.weight", {1e5});
  quantize("out");
  EXPECT_TRUE(std::isfinite(divergence_of("out")));
}

TEST_F(Quantize, SaysHowLittleTextThereWas) {
  write("short.txt", "the stage");
  const Outcome outcome = run("quantize model --calibration short.txt --samples 8");
  EXPECT_EQ(outcome.code, 0);
  EXPECT_THAT(outcome.log, testing::AllOf(HasSubstr("only 1 of 8 samples"), HasSubstr("too few calibration tokens")));
  EXPECT_LT(divergence_of("model-gptq"), 0.2);
}

TEST_F(Quantize, GivesTheSameBytesTwice) {
  const ScopedVariable threads("OMP_NUM_THREADS", "2");
  for (const char* output : {"a", "b"})
    ASSERT_EQ(run(fmt::format("quantize model --samples 6 --seq-len 50 -o {}", output)).code, 0);
  ASSERT_EQ(run("quantize model --samples 6 --seq-len 50 --seed 1 -o c").code, 0);
  EXPECT_TRUE(weights_of("a") == weights_of("b"));
  EXPECT_EQ(read_file(at("a/README.md")), read_file(at("b/README.md")));
  EXPECT_FALSE(weights_of("a") == weights_of("c"));
}

TEST_F(Quantize, GivesTheSameQualityOnAnyNumberOfRanks) {
  quantize("alone");
  quantize("one", "", 1);
  EXPECT_TRUE(weights_of("one") == weights_of("alone"));
  const double alone = divergence_of("alone");
  for (const int ranks : {2, 3}) {
    const std::string output = "on" + std::to_string(ranks);
    EXPECT_THAT(quantize(output, "", ranks)["device"], HasSubstr("over MPI"));
    EXPECT_NEAR(divergence_of(output), alone, 0.15 * alone);
    EXPECT_NEAR(divergence_of("alone", ranks), alone, 1e-3 * alone);
  }
}

// One rank has all the sums, so adding the others' zeros changes nothing.
TEST_F(Quantize, RanksWithNoSamplesStillShareTheSolve) {
  write("tokens.jsonl", as_json_lines(random_samples({250})));
  quantize("alone");
  quantize("shared", "", 3);
  for (const char* name : {"model.layers.0.self_attn.v_proj.qweight", "model.layers.0.mlp.up_proj.qweight",
                           "model.layers.0.mlp.up_proj.scales"}) {
    EXPECT_TRUE(tensor("shared", name) == tensor("alone", name)) << name;
  }
  EXPECT_NEAR(divergence_of("shared", 3), divergence_of("alone"), 0.05 * divergence_of("alone"));
}

TEST_F(Quantize, EvalGivesThePerplexityOfTransformersLogits) {
  const std::string folder = fixtures() / "models/falcon_40b";
  const File file = File::open(folder + "/expected.safetensors");
  const TensorTable expected = read_safetensors_header(file);
  Tokens ids(70);
  std::vector<float> logits(ids.size() * 48);
  file.read(expected.at("input_ids").offset, view_of(ids).span());
  file.read(expected.at("logits").offset, view_of(logits).span());
  double loss = 0;
  for (std::size_t row = 0; row + 1 < ids.size(); ++row) {
    double total = 0;
    for (const float logit : std::span(logits).subspan(row * 48, 48)) total += std::exp(logit);
    loss += std::log(total) - logits[row * 48 + ids[row + 1]];
  }
  write("ids", as_json_lines({ids, ids, {1, 2, 3}}));
  const Json result = run(fmt::format("eval '{0}' --reference '{0}' --text ids --windows 2 --json", folder)).json();
  EXPECT_NEAR(result["perplexity"], std::exp(loss / 69), 1e-4 * std::exp(loss / 69));
  EXPECT_EQ(result["tokens"], 138);
  EXPECT_EQ(result["kl"], 0);
}

TEST_F(Quantize, DoctorChecksOperationsAndCollectives) {
  const Outcome outcome = run("doctor", 2);
  EXPECT_EQ(outcome.code, 0) << outcome.output << outcome.log;
  EXPECT_THAT(outcome.output, testing::AllOf(HasSubstr("rank 1: CPU"), HasSubstr("ok      sweep"),
                                             HasSubstr("ok      collectives over MPI")));
}

}  // namespace
}  // namespace gptq::test
