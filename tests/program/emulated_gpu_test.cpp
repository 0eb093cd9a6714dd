// The CUDA back end and the choice of GPUs, through the real program on the emulator of cuda_emulator/.

#include "tests/support/program.h"

namespace gptq::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;

/// plant_faults.py names another folder.
std::string emulated_build() {
  const char* other = std::getenv("EMULATED_BUILD");
  return other != nullptr ? other : GPTQ_BUILD "/emulated";
}

class EmulatedGpu : public WithProgram {
 protected:
  EmulatedGpu() {
    write_model(tiny_llama({{"num_hidden_layers", 2}}), at("model"));
    write("tokens.jsonl", as_json_lines(random_samples({40, 40, 19, 40, 40, 40})));
    quantize("on_cpu");
    on_cpu_ = divergence_of("on_cpu");
    program_ = emulated_build() + "/gptq-dist";
    setenv("CUDA_VISIBLE_DEVICES", "0", 1);  // NOLINT(concurrency-mt-unsafe): the base class restores it
  }

  void expect_the_cpus_quality(const std::string& output) const {
    const ScopedVariable no_gpu("CUDA_VISIBLE_DEVICES", "");
    EXPECT_NEAR(divergence_of(output), on_cpu_, 0.15 * on_cpu_);
  }

  /// On two cards, of which the second meets with a fault once a layer is on the disk.
  [[nodiscard]] Outcome quantize_with_fault(const std::string& fault) const {
    const std::string command = fmt::format("'{}' quantize model --calibration tokens.jsonl -o out", program_);
    return shell(
        fmt::format("GPTQ_RANK_TIMEOUT={3} {0} -np 1 env EMULATED_FAULT=none {1} : -np 1 env "
                    "EMULATED_FAULT={2} EMULATED_FAULT_AFTER=out/checkpoint/layer-0000.h5 {1}",
                    mpirun(), command, fault, fault == "lost-link" ? 60 : 2));
  }

  double on_cpu_ = 0;
  ScopedVariable driver_{"LD_LIBRARY_PATH", emulated_build()};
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

TEST_F(EmulatedGpu, RunsRecurrencesLatentAttentionAndWideResiduals) {
  write("tokens.jsonl", as_json_lines(random_samples({40, 40, 37}, 48)));
  for (const std::string family : {"qwen4", "deepseek_v32", "gemma4_shared_keys", "nemotron_h"}) {
    const std::string model = fixtures() / "models" / family;
    const Outcome outcome = run(fmt::format("quantize '{}' --calibration tokens.jsonl --bits 8 -o {}", model, family));
    ASSERT_EQ(outcome.code, 0) << outcome.log;
    const std::string command = fmt::format("eval '{}' --text tokens.jsonl --json", model);
    const double wanted = run(command + " --device cpu").json()["perplexity"];
    EXPECT_NEAR(run(command).json()["perplexity"], wanted, 0.005 * wanted) << family;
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

TEST_F(EmulatedGpu, MigInstancesOfOneCardDoWithoutNcclAndKeepTheirOwnMemory) {
  const ScopedVariable instances("EMULATED_GPUS", "2");
  const ScopedVariable mig("EMULATED_MIG", "1");
  EXPECT_THAT(quantize("out", "", 2)["device"], HasSubstr("through host memory"));
  EXPECT_THAT(run("quantize model --dry-run", 2).output, HasSubstr("of 8.0GiB, each rank"));
}

TEST_F(EmulatedGpu, NeitherABudgetNorTheOrderOfTheStreamsChangesAByte) {
  write("tokens.jsonl", as_json_lines(random_samples(std::vector<Index>(24, 60))));
  quantize("roomy");
  const Json plan = run("quantize model --calibration tokens.jsonl --dry-run --json").json();
  const std::string budget = fmt::format("--gpu-memory {}KiB", plan["gpu_bytes"].get<Index>() / 1024 - 600);
  ASSERT_THAT(run("quantize model --calibration tokens.jsonl --dry-run " + budget).output,
              testing::ContainsRegex("on the GPU, [2-9][0-9]% in host memory"));
  quantize("lazy", budget);
  const ScopedVariable eager("EMULATED_EAGER_KERNELS", "1");
  quantize("eager", budget);
  EXPECT_TRUE(weights_of("lazy") == weights_of("roomy"));
  EXPECT_TRUE(weights_of("eager") == weights_of("roomy"));
}

TEST_F(EmulatedGpu, TheFirstCheckStopsAJobWhicheverKernelIsBroken) {
  int kernel = 0;
  for (;; ++kernel) {
    const ScopedVariable broken("EMULATED_BROKEN_KERNEL", std::to_string(kernel));
    const Outcome outcome = run("quantize model --calibration tokens.jsonl -o out --scheme w4a8 --sparsity 2:4");
    if (!outcome.log.contains("a kernel is broken")) break;  // the job has no more kernels
    ASSERT_THAT(outcome.errors(), ElementsAre(HasSubstr("fails the check before the work"))) << kernel << outcome.log;
    ASSERT_EQ(outcome.code, 1);
    ASSERT_FALSE(fs::exists(at("out/checkpoint/layer-0000.h5")));
  }
  EXPECT_GE(kernel, 20);
}

TEST_F(EmulatedGpu, AHungDeviceOrLinkEndsTheJobWithTheRanksNameAndItResumes) {
  write_model(tiny_llama({{"num_hidden_layers", 5}}), at("model"));
  const ScopedVariable cards("EMULATED_GPUS", "2");
  quantize("unbroken", "", 2);
  for (const auto& [fault, words] :
       {std::pair{"hung-kernel", "rank 1 .* s for its GPU"},
        {"hung-collective", "rank (1 .* hangs in a collective,|0 .* hangs in a collective with 1 more)"},
        {"lost-link", "rank 1 .* NCCL reports remote process exited"}}) {
    fs::remove_all(at("out"));
    fs::remove(at(".nccl-aborted"));
    const Outcome outcome = quantize_with_fault(fault);
    EXPECT_EQ(outcome.code, 1) << fault;
    EXPECT_THAT(outcome.errors(), ElementsAre(testing::ContainsRegex(words))) << outcome.log;
    EXPECT_THAT(read_file(at(".nccl-aborted")), AllOf(HasSubstr("0"), HasSubstr("1"))) << fault;
    EXPECT_GT(quantize("out", "", 2)["resumed_layers"], 0);
    EXPECT_TRUE(weights_of("out") == weights_of("unbroken")) << fault;
  }
}

TEST_F(EmulatedGpu, AHungDeviceEndsAJobOfOneRankToo) {
  const Outcome outcome = shell(fmt::format(
      "GPTQ_RANK_TIMEOUT=1 EMULATED_FAULT=hung-kernel '{}' quantize model --calibration tokens.jsonl", program_));
  EXPECT_EQ(outcome.code, 1);
  EXPECT_THAT(outcome.errors(), ElementsAre(AllOf(HasSubstr("rank 0 ("), HasSubstr(" s for its GPU"))));
}

TEST_F(EmulatedGpu, DoctorKeepsItsReportWhenTheDeviceCrashes) {
  const Outcome outcome =
      shell(fmt::format("EMULATED_FAULT=crashed-kernel EMULATED_FAULT_AFTER=started '{}' doctor | "
                        "{{ for line in 1 2 3; do read -r line; echo \"$line\"; done; touch started; cat; }}",
                        program_));
  EXPECT_THAT(outcome.output, AllOf(HasSubstr("ok      copy"), HasSubstr("FAILED  sweep"),
                                    HasSubstr("illegal memory access"), HasSubstr("FAILED  collectives")));
  EXPECT_THAT(outcome.errors(), ElementsAre(HasSubstr("checks failed")));
}

// Copies that run beside the work are where a missing wait would hide.
TEST_F(EmulatedGpu, ChunksComeBackAsTheyWereLeftWhereverTheyWait) {
  for (const std::string order : {"", "EMULATED_EAGER_KERNELS=1"}) {
    const Outcome outcome =
        shell(fmt::format("{} '{}/gptq-dist-tests' --gtest_filter='*ChunkStores*/Cuda'", order, emulated_build()));
    EXPECT_THAT(outcome.output, HasSubstr("[  PASSED  ] 1 test")) << order;
  }
}

#ifdef __SANITIZE_ADDRESS__
TEST_F(EmulatedGpu, HasAGuardAroundEachMatrix) {
  EXPECT_THAT(shell(fmt::format("'{}/gptq-dist-tests' --gtest_filter='MatrixDeathTest*'", emulated_build())).output,
              HasSubstr("[  PASSED  ] 1 test"));
}
#endif

TEST_F(EmulatedGpu, ACardWithoutBf16RunsSuchAModelInFloat32) {
  const ScopedVariable turing("EMULATED_CAPABILITY", "75");
  overwrite_tensor(at("model"), "model.layers.0.post_attention_layernorm.weight", {1e5});
  EXPECT_THAT(quantize("out")["device"], HasSubstr("sm_75"));
}

TEST_F(EmulatedGpu, RanksWithAndWithoutBf16AgreeOnFloat32) {
  const std::string command = fmt::format("'{}' quantize model --calibration tokens.jsonl", program_);
  const Outcome outcome = shell(fmt::format("{0} -np 1 {1} : -np 1 env EMULATED_CAPABILITY=75 {1}", mpirun(), command));
  ASSERT_EQ(outcome.code, 0) << outcome.log;
  expect_the_cpus_quality("model-gptq");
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
