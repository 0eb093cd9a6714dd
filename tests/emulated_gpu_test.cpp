// The CUDA back end and the choice of GPUs, through the real program on the emulator of cuda_emulator/.

#include "tests/support/program.h"

namespace gptq::test {
namespace {

class EmulatedGpu : public WithProgram {
 protected:
  EmulatedGpu() {
    write_model(tiny_llama({{"num_hidden_layers", 2}}), at("model"));
    write("tokens.jsonl", as_json_lines(random_samples({40, 40, 19, 40, 40, 40})));
    quantize("on_cpu");
    on_cpu_ = divergence_of("on_cpu");
    program_ = GPTQ_BUILD "/emulated/gptq-dist";
    setenv("CUDA_VISIBLE_DEVICES", "0", 1);  // NOLINT(concurrency-mt-unsafe): the base class restores it
  }

  void expect_the_cpus_quality(const std::string& output) const {
    const ScopedVariable no_gpu("CUDA_VISIBLE_DEVICES", "");
    EXPECT_NEAR(divergence_of(output), on_cpu_, 0.15 * on_cpu_);
  }

  double on_cpu_ = 0;
  ScopedVariable driver_{"LD_LIBRARY_PATH", GPTQ_BUILD "/emulated"};
};

TEST_F(EmulatedGpu, PassesTheConformanceSuiteAndNcclInDoctor) {
  const Outcome outcome = run("doctor");
  EXPECT_EQ(outcome.code, 0) << outcome.output << outcome.log;
  EXPECT_THAT(outcome.output, testing::AllOf(HasSubstr("Emulated GPU"), HasSubstr("ok      sweep"),
                                             HasSubstr("ok      collectives over NCCL")));
}

TEST_F(EmulatedGpu, IsChosenByDefaultAndQuantizesAsWellAsTheCpu) {
  EXPECT_EQ(quantize("out")["device"], "1 rank on Emulated GPU (sm_90)");
  expect_the_cpus_quality("out");
  EXPECT_NEAR(divergence_of("on_cpu"), on_cpu_, 0.01 * on_cpu_);
}

TEST_F(EmulatedGpu, RunsEveryRecipe) {
  for (const std::string options : {"best --asym", "classic --act-order", "rtn", "default --target-bits 3.5",
                                    "default --scheme w4a8 --activations tensor --sparsity 2:4"}) {
    const std::string name = std::to_string(options.size());
    quantize(name, "--recipe " + options);
    const ScopedVariable no_gpu("CUDA_VISIBLE_DEVICES", "");
    quantize(name + "_on_cpu", "--recipe " + options);
    const double wanted = divergence_of(name + "_on_cpu");
    EXPECT_NEAR(divergence_of(name), wanted, 0.25 * wanted) << options;
  }
}

TEST_F(EmulatedGpu, GeneratesTheCpusTokensFromPackedWeights) {
  const std::string command = "generate on_cpu --prompt 'the layer' --tokens 6 --check --json";
  const Outcome outcome = run(command);
  ASSERT_EQ(outcome.code, 0) << outcome.log;
  EXPECT_EQ(outcome.json()["token_ids"], run(command + " --device cpu").json()["token_ids"]);
}

TEST_F(EmulatedGpu, RunsTheOtherKindsOfLayer) {
  write("tokens.jsonl", as_json_lines(random_samples({30, 30}, 48)));
  for (const std::string family : {"gemma2", "gpt2", "mixtral", "t5"}) {
    const std::string model = fixtures() / "models" / family;
    const Outcome outcome = run(fmt::format("quantize '{}' --calibration tokens.jsonl -o {}", model, family));
    ASSERT_EQ(outcome.code, 0) << outcome.log;
    const std::string command = fmt::format("eval {} --reference '{}' --text tokens.jsonl --json", family, model);
    const char* figure = family == "t5" ? "relative_error" : "kl";
    const double wanted = run(command + " --device cpu").json()[figure];
    EXPECT_NEAR(run(command).json()[figure], wanted, 0.02 * wanted) << family;
  }
}

TEST_F(EmulatedGpu, WritesItsOwnCalibrationText) {
  const Outcome outcome = run("quantize model --samples 4 --seq-len 20");
  ASSERT_EQ(outcome.code, 0) << outcome.log;
  EXPECT_LT(divergence_of("model-gptq"), 5 * on_cpu_);
}

TEST_F(EmulatedGpu, RanksWithCardsOfTheirOwnUseNccl) {
  const ScopedVariable cards("EMULATED_GPUS", "3");
  EXPECT_THAT(quantize("out", "", 3)["device"], HasSubstr("over NCCL"));
  expect_the_cpus_quality("out");
}

TEST_F(EmulatedGpu, RanksThatEachSeeOnlyTheirOwnCardUseNcclToo) {
  const std::string command = fmt::format("'{}' quantize model --calibration tokens.jsonl", program_);
  const Outcome outcome = shell(fmt::format(
      "{0} -np 1 env CUDA_VISIBLE_DEVICES=0 {1} : -np 1 env CUDA_VISIBLE_DEVICES=1 {1}", mpirun(), command));
  EXPECT_THAT(outcome.log, HasSubstr("over NCCL"));
  expect_the_cpus_quality("model-gptq");
}

TEST_F(EmulatedGpu, RanksThatShareACardGoThroughHostMemory) {
  EXPECT_THAT(quantize("out", "", 2)["device"], HasSubstr("through host memory"));
  expect_the_cpus_quality("out");
}

// Copies that run beside the work are where a missing wait would hide.
TEST_F(EmulatedGpu, ChunksComeBackAsTheyWereLeftWhereverTheyWait) {
  for (const std::string order : {"", "EMULATED_EAGER_KERNELS=1"}) {
    const Outcome outcome =
        shell(order + " '" GPTQ_BUILD "/emulated/gptq-dist-tests' --gtest_filter='*ChunkStores*/Cuda'");
    EXPECT_THAT(outcome.output, HasSubstr("[  PASSED  ] 1 test")) << order;
  }
}

TEST_F(EmulatedGpu, ACardWithoutBf16RunsSuchAModelInFloat32) {
  const ScopedVariable turing("EMULATED_CAPABILITY", "75");
  overwrite_tensor(at("model"), "model.layers.0.post_attention_layernorm.weight", {1e5});
  EXPECT_THAT(quantize("out")["device"], HasSubstr("sm_75"));
}

TEST_F(EmulatedGpu, AnUnusableCardIsAnErrorAndNotDaysOnTheCpu) {
  const ScopedVariable volta("EMULATED_CAPABILITY", "70");
  const Outcome outcome = run("quantize model");
  EXPECT_EQ(outcome.code, 1);
  EXPECT_THAT(outcome.errors(),
              testing::ElementsAre(testing::AllOf(HasSubstr("sm_75 or newer"), HasSubstr("--device cpu"))));
}

TEST_F(EmulatedGpu, AnOldDriverIsNamedWithWhatToDo) {
  const ScopedVariable old("EMULATED_DRIVER", "11080");
  EXPECT_THAT(run("doctor").errors(),
              testing::ElementsAre(testing::AllOf(HasSubstr("CUDA 11.8"), HasSubstr("cuda-compat"))));
}

}  // namespace
}  // namespace gptq::test
