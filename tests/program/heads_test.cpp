// Models whose last states do not feed lm_head: classifiers and embedding models.

#include "tests/support/program.h"

namespace gptq::test {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::Gt;
using testing::Lt;

class Heads : public WithProgram {
 protected:
  void use(const char* class_name, bool tied = false) const {
    write_model(tiny_llama({{"architectures", {class_name}}, {"num_labels", 3}, {"tie_word_embeddings", tied}}),
                at("model"));
  }

  /// The job's figure must be that of the files as they are read again.
  void expect_best_to_keep_the_outputs(const std::string& name) const {
    const Json quality = quantize_on_text("out", "--recipe best --format compressed-tensors")["quality"];
    const double error =
        run("eval out --reference model --text text.txt --seq-len 64 --windows 30 --json").json()["relative_error"];
    EXPECT_THAT(error, AllOf(Gt(0.001), Lt(0.3)));
    EXPECT_NEAR(quality["relative_error"], error, 0.25 * error);
    EXPECT_FALSE(quality.contains("kl"));
    EXPECT_THAT(read_file(at("out/README.md")), AllOf(HasSubstr(name + " are off by"), Not(HasSubstr("CausalLM"))));
    EXPECT_THAT(refusal("generate out --prompt a"), HasSubstr("writes no text"));
  }
};

TEST_F(Heads, AClassifierKeepsItsScores) {
  use("LlamaForSequenceClassification");
  expect_best_to_keep_the_outputs("scores");
  const Json ignored = Json::parse(read_file(at("out/config.json")))["quantization_config"]["ignore"];
  EXPECT_THAT(ignored.get<std::vector<std::string>>(), Contains("score"));
}

TEST_F(Heads, AModelWithNoHeadKeepsItsStates) {
  use("LlamaModel");
  expect_best_to_keep_the_outputs("final states");
  EXPECT_THAT(refusal("eval out --text text.txt"), HasSubstr("--reference"));
}

TEST_F(Heads, AnEmbeddingModelIsKnownByItsFilesAndKeepsThemAll) {
  use("LlamaForCausalLM", true);
  const std::array files{"modules.json", "1_Pooling/config.json", "2_Dense/model.safetensors"};
  for (const std::string file : files) write("model/" + file, "{}");
  expect_best_to_keep_the_outputs("final states");
  for (const std::string file : files) EXPECT_EQ(read_file(at("out/" + file)), "{}");
}

}  // namespace
}  // namespace gptq::test
