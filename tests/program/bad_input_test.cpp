#include "storage/io/model_files.h"
#include "tests/support/program.h"

namespace gptq::test {
namespace {

class BadInput : public WithProgram {
 protected:
  /// Nothing may have been written.
  [[nodiscard]] std::string quantize_refusal(const std::string& options = "", int ranks = 0) const {
    std::string message = refusal("quantize model -o out " + options, ranks);
    EXPECT_FALSE(fs::exists(at("out")));
    return message;
  }
};

TEST_F(BadInput, Usage) {
  EXPECT_THAT(refusal(""), HasSubstr("name a command"));
  EXPECT_THAT(refusal("eval model"), HasSubstr("--text"));
  EXPECT_THAT(quantize_refusal("--bist 4", 3), HasSubstr("--bist"));
  EXPECT_THAT(quantize_refusal("--bits 5"), HasSubstr("2, 3, 4 or 8"));
  EXPECT_THAT(quantize_refusal("--group-size 128", 2), HasSubstr("These do: 64, 32, -1"));
  EXPECT_THAT(quantize_refusal("--group-size 0"), HasSubstr("does not divide"));
  EXPECT_THAT(quantize_refusal("--samples 0"), HasSubstr("--samples"));
  EXPECT_THAT(quantize_refusal("--seq-len 257"), HasSubstr("context is 256"));
  EXPECT_THAT(quantize_refusal("--calibration nowhere.txt"), HasSubstr("nowhere.txt"));
  EXPECT_THAT(quantize_refusal("--calibration c4"), HasSubstr("HF_HUB_OFFLINE"));
  EXPECT_THAT(quantize_refusal("--host-memory lots"), HasSubstr("8GiB"));
  EXPECT_THAT(quantize_refusal("--device cuda", 2), HasSubstr("no GPU"));
  EXPECT_THAT(run("quantize --help", 2).output, HasSubstr("--group-size"));
}

TEST_F(BadInput, MissingAndCutFiles) {
  fs::remove(at("model/tokenizer.json"));
  EXPECT_THAT(quantize_refusal(), HasSubstr("no tokenizer.json"));
  fs::resize_file(at("model/model.safetensors"), 100000);
  EXPECT_THAT(quantize_refusal("", 2), HasSubstr("model.safetensors is cut short"));
  fs::remove(at("model/model.safetensors"));
  EXPECT_THAT(quantize_refusal(), HasSubstr("no weights"));
  fs::resize_file(at("model/config.json"), 50);
  EXPECT_THAT(quantize_refusal(), HasSubstr("config.json: not valid JSON"));
  fs::remove(at("model/config.json"));
  EXPECT_THAT(quantize_refusal(), HasSubstr("no config.json"));
}

TEST_F(BadInput, ANanInTheLastLayerIsFoundBeforeAnyWork) {
  overwrite_tensor(at("model"), "model.layers.2.mlp.down_proj.weight", {0, NAN});
  EXPECT_THAT(quantize_refusal("", 2), HasSubstr("'model.layers.2.mlp.down_proj.weight' holds a NaN"));
}

TEST_F(BadInput, AScaleBeyondFloat16IsNeverPublished) {
  overwrite_tensor(at("model"), "model.layers.2.mlp.down_proj.weight", {1e9});
  EXPECT_THAT(refusal("quantize model -o out --calibration tokens.jsonl"), HasSubstr("model.layers.2.mlp.down_proj"));
  EXPECT_EQ(run("status out --json").json()["layers_done"], 2);
  EXPECT_FALSE(fs::exists(at("out/model.safetensors")));
}

TEST_F(BadInput, AnInfiniteActivationStopsAllRanksWithOneMessageAndKeepsFinishedLayers) {
  overwrite_tensor(at("model"), "model.layers.1.input_layernorm.weight", {3e38F});
  const Outcome outcome = run("quantize model -o out --calibration tokens.jsonl", 3);
  EXPECT_EQ(outcome.code, 1);
  EXPECT_THAT(outcome.errors(), testing::ElementsAre(HasSubstr("model.layers.1.self_attn.q_proj: an activation")));
  EXPECT_EQ(run("status out --json").json()["layers_done"], 1);
  EXPECT_FALSE(fs::exists(at("out/model.safetensors")));
}

TEST_F(BadInput, AFailureOnAnotherRankEndsTheJobWithItsMessage) {
  const Outcome outcome = shell(fmt::format(
      "{0} -np 1 '{1}' quantize model : -np 1 '{1}' quantize model --host-memory 1MiB", mpirun(), program_));
  EXPECT_EQ(outcome.code, 2);
  EXPECT_THAT(outcome.errors(), testing::ElementsAre(HasSubstr("rank 1: the job does not fit")));
}

TEST_F(BadInput, AFolderThatHoldsSomethingElseIsLeftAlone) {
  for (const char* name : {"notes/thesis.txt", "theirs/checkpoint/weights.pt"}) {
    write(name, "precious");
    const std::string folder = fs::path(name).begin()->string();
    EXPECT_THAT(refusal("quantize model -o " + folder), HasSubstr("already holds something else"));
    EXPECT_EQ(list_files(at(folder)).size(), 1);
    EXPECT_EQ(read_file(at(name)), "precious");
  }
  EXPECT_THAT(refusal("quantize model -o model"), HasSubstr("already holds something else"));
  EXPECT_THAT(refusal("quantize model -o tokens.jsonl"), HasSubstr("is a file"));
}

TEST_F(BadInput, AQuantizedModelIsNotQuantizedAgain) {
  quantize("done");
  EXPECT_THAT(refusal("quantize done"), HasSubstr("already quantized"));
}

TEST_F(BadInput, AnAdapterAloneIsNamedAsOne) {
  write("lora/adapter_config.json", "{}");
  EXPECT_THAT(refusal("quantize lora"), HasSubstr("Merge it"));
}

TEST_F(BadInput, ModelsWithOtherVocabulariesAreNotCompared) {
  write_model(tiny_llama({{"vocab_size", 600}}), at("other"));
  EXPECT_THAT(refusal("eval model --reference other --text tokens.jsonl"), HasSubstr("cannot be compared"));
}

}  // namespace
}  // namespace gptq::test
