// The plan, and activations that leave the device. Real peaks and times are for bench/.

#include <regex>

#include "coordinator/cli/units.h"
#include "tests/support/program.h"

namespace gptq::test {
namespace {

class Memory : public WithProgram {
 protected:
  [[nodiscard]] Json plan(const std::string& arguments) const {
    const Outcome outcome = run("quantize --dry-run --json " + arguments);
    if (outcome.code != 0) throw Error("{}", outcome.log);
    return outcome.json();
  }

  /// The budget that a refusal names.
  [[nodiscard]] std::string smallest(const std::string& flag, const std::string& arguments) const {
    const std::string message = refusal(fmt::format("quantize {} {} 1MiB", arguments, flag));
    std::smatch found;
    if (!std::regex_search(message, found, std::regex("works is " + flag + " ([0-9.]+[MG]iB)")))
      throw Error("{}", message);
    return found[1];
  }

  void write_falcon_40b(int layers) const {
    write("falcon/config.json", tiny_falcon({{"hidden_size", 8192},
                                             {"num_attention_heads", 128},
                                             {"n_head_kv", 8},
                                             {"vocab_size", 65024},
                                             {"num_hidden_layers", layers}})
                                    .values()
                                    .dump());
  }
};

TEST_F(Memory, Falcon40bIsPlannedForASmallGpuFromItsConfigAlone) {
  write_falcon_40b(60);
  const Json small = plan("falcon --device cuda --gpu-memory 8GiB --host-memory 16GiB");
  EXPECT_THAT(small["gpu_bytes"].get<Index>(), testing::AllOf(testing::Gt(4 * kGiB), testing::Le(8 * kGiB)));
  EXPECT_LE(small["host_bytes"], 16 * kGiB);
  EXPECT_GT(small["scratch_bytes"], 10 * kGiB);
  EXPECT_EQ(plan("falcon --device cuda --gpu-memory 8GiB --host-memory 64GiB")["scratch_bytes"], 0);
  EXPECT_THAT(run("quantize falcon --dry-run --device cuda --gpu-memory 8GiB").output, HasSubstr("The plan fits"));
  EXPECT_FALSE(fs::exists(at("falcon-gptq")));

  const std::string needed = smallest("--gpu-memory", "falcon --dry-run --device cuda");
  EXPECT_NO_THROW(static_cast<void>(plan("falcon --device cuda --gpu-memory " + needed)));
  const std::string less = format_size(parse_size(needed).value() - kGiB / 5);
  EXPECT_THAT(refusal("quantize falcon --dry-run --device cuda --gpu-memory " + less), HasSubstr(needed));
}

TEST_F(Memory, ThePlanCoversALateLayerWithNoWindow) {
  write_model(
      tiny_llama({{"model_type", "qwen2"},
                  {"max_position_embeddings", 1024},
                  {"intermediate_size", 32},
                  {"num_hidden_layers", 4},
                  {"use_sliding_window", true},
                  {"sliding_window", 8},
                  {"layer_types", {"sliding_attention", "sliding_attention", "sliding_attention", "full_attention"}}}),
      at("model"));
  write("tokens.jsonl", as_json_lines(random_samples({1024})));
  EXPECT_EQ(quantize("out")["layers"], 4);
  EXPECT_LT(divergence_of("out"), 0.1);
}

TEST_F(Memory, TheSmallestBudgetGrowsWithNeitherDepthNorSamples) {
  write_falcon_40b(4);
  const std::string command = "falcon --dry-run --device cuda --calibration c4 --samples ";
  const std::string needed = smallest("--gpu-memory", command + "128");
  write_falcon_40b(64);
  EXPECT_EQ(smallest("--gpu-memory", command + "1024"), needed);
}

TEST_F(Memory, ActivationsOnDiskGiveTheSameBytes) {
  write_model(tiny_llama({{"num_hidden_layers", 2}, {"intermediate_size", 512}, {"max_position_embeddings", 1024}}),
              at("model"));
  write("tokens.jsonl", as_json_lines(random_samples({900, 900, 800, 800, 700, 700, 700, 600, 600, 600, 600,
                                                      600, 600, 600, 600, 600, 550, 550, 550, 550, 9})));
  const Index resident = quantize("unlimited")["planned_host_bytes"];
  const Index least = parse_size(smallest("--host-memory", "model --calibration tokens.jsonl")).value();
  ASSERT_LT(least, resident - 2 * kMiB);
  fs::create_directory(at("scratch"));
  for (const Index budget : {least, (least + resident) / 2}) {
    const std::string output = "in" + std::to_string(budget);
    const Outcome outcome = run(fmt::format(
        "quantize model --calibration tokens.jsonl -o {} --host-memory {}K --scratch scratch", output, budget / 1024));
    EXPECT_THAT(outcome.log, HasSubstr("of activations in scratch"));
    EXPECT_TRUE(weights_of(output) == weights_of("unlimited"));
  }
  EXPECT_TRUE(fs::is_empty(at("scratch")));
  EXPECT_THAT(refusal(fmt::format("quantize model --calibration tokens.jsonl --host-memory {} --scratch nowhere",
                                  format_size(least))),
              HasSubstr("nowhere"));
}

TEST_F(Memory, AHeadThatDoesNotFitCostsOnlyTheClosingFigures) {
  write_model(tiny_llama({{"vocab_size", 100000}}), at("model"));
  EXPECT_FALSE(quantize_on_text("roomy")["quality"].is_null());
  const std::string least = smallest("--host-memory", "model --calibration text.txt --samples 8 --seq-len 64");
  EXPECT_TRUE(quantize_on_text("tight", "--host-memory " + least)["quality"].is_null());
  EXPECT_TRUE(weights_of("tight") == weights_of("roomy"));
}

TEST_F(Memory, TheSmallestBudgetWithSelfWrittenTextIsAccepted) {
  const std::string job = "model --samples 40 --seq-len 64";
  const Outcome outcome = run(fmt::format("quantize {} --host-memory {}", job, smallest("--host-memory", job)));
  EXPECT_EQ(outcome.code, 0) << outcome.log;
}

TEST_F(Memory, ThePlanCountsEachExpertsRecordsAndEachToken) {
  const auto least = [&](int layers, int samples) {
    write("moe/config.json", tiny_llama({{"model_type", "qwen3_moe"},
                                         {"num_experts", 64},
                                         {"moe_intermediate_size", 32},
                                         {"num_hidden_layers", layers}})
                                 .values()
                                 .dump());
    return parse_size(smallest("--host-memory", fmt::format("moe --dry-run --seq-len 64 --samples {}", samples)))
        .value();
  };
  const Index small = least(2, 8);
  EXPECT_GT(least(50, 8), small + 30 * kMiB);
  EXPECT_GT(least(2, 2000), small + 10 * kMiB);
}

#ifndef __SANITIZE_ADDRESS__  // which maps terabytes
TEST_F(Memory, ALongLineOfTextIsReadInPiecesAndARecordThatLongIsRefused) {
  std::string line = some_text(6 * kMiB);
  std::ranges::replace(line, '\n', ' ');
  write("line.txt", line);
  write("line.jsonl", Json{{"text", line}}.dump());
  // The limit leaves no room for the tokenizer's work on a whole line.
  const Outcome outcome =
      shell(fmt::format("ulimit -s 1024 && ulimit -d 170000 && '{}' eval model --text line.txt --windows 2", program_));
  EXPECT_EQ(outcome.code, 0) << outcome.log;
  EXPECT_THAT(refusal("eval model --text line.jsonl --host-memory 150MiB"), HasSubstr("the record is too large"));
}

TEST_F(Memory, AJobUnderAnyUlimitEndsWellOrWithOneMessage) {
  for (int mebibytes = 24; mebibytes < 600; mebibytes += 20) {
    const Outcome outcome = shell(fmt::format(
        "ulimit -d {} && timeout 60 '{}' quantize model --calibration tokens.jsonl", mebibytes * 1024, program_));
    if (outcome.code == 0) return;
    EXPECT_THAT(outcome.errors(), testing::ElementsAre(HasSubstr("memory"))) << outcome.log;
  }
  FAIL() << "no limit was high enough";
}
#endif

TEST_F(Memory, SelfCalibrationThatDoesNotFitNamesTheOtherSources) {
  write_falcon_40b(60);
  EXPECT_THAT(refusal("quantize falcon --dry-run --device cuda --gpu-memory 24GiB --calibration self --samples 1"),
              HasSubstr("'--calibration c4'"));
}

}  // namespace
}  // namespace gptq::test
