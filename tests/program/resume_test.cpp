#include "tests/support/program.h"

namespace gptq::test {
namespace {

class Resume : public WithProgram {
 protected:
  Resume() {
    quantize("out");
    unbroken_ = weights_of("out");
  }

  /// As if the run had been killed before its export.
  void unfinish() const {
    for (const auto& entry : fs::directory_iterator(at("out"))) {
      if (!entry.is_directory()) fs::remove(entry);
    }
  }

  std::string unbroken_;
};

TEST_F(Resume, SkipsFinishedLayersAndEndsInTheSameBytes) {
  const auto written = fs::last_write_time(at("out/checkpoint/layer-0001.h5"));
  unfinish();
  fs::rename(at("out/checkpoint/layer-0002.h5"), at("out/checkpoint/layer-0002.h5.part"));
  EXPECT_EQ(quantize("out")["resumed_layers"], 2);
  EXPECT_TRUE(weights_of("out") == unbroken_);
  EXPECT_EQ(fs::last_write_time(at("out/checkpoint/layer-0001.h5")), written);
}

TEST_F(Resume, GoesOnWithAnotherNumberOfRanks) {
  const double unbroken = divergence_of("out");
  unfinish();
  fs::remove(at("out/checkpoint/layer-0001.h5"));
  EXPECT_EQ(quantize("out", "", 3)["resumed_layers"], 1);
  EXPECT_NEAR(divergence_of("out"), unbroken, 0.15 * unbroken);
}

TEST_F(Resume, AFinishedJobIsLeftAsItIs) {
  const auto written = fs::last_write_time(at("out/model.safetensors"));
  EXPECT_EQ(quantize("out", "", 2)["resumed_layers"], 3);
  EXPECT_EQ(fs::last_write_time(at("out/model.safetensors")), written);
}

TEST_F(Resume, ACutModelIsWrittenAgainFromTheCheckpoint) {
  fs::resize_file(at("out/model.safetensors"), 20000);
  EXPECT_EQ(quantize("out")["resumed_layers"], 3);
  EXPECT_TRUE(weights_of("out") == unbroken_);
}

TEST_F(Resume, ADamagedLayerIsNamedAndRedone) {
  unfinish();
  const fs::path layer = at("out/checkpoint/layer-0001.h5");
  flip_byte(layer, static_cast<Index>(fs::file_size(layer)) - 100);
  const Outcome outcome = run("quantize model --calibration tokens.jsonl -o out");
  EXPECT_THAT(outcome.log, HasSubstr("layer-0001.h5 is damaged"));
  EXPECT_TRUE(weights_of("out") == unbroken_);
}

TEST_F(Resume, LayersOutliveTheJobsRecord) {
  unfinish();
  fs::resize_file(at("out/checkpoint/job.h5"), 100);
  EXPECT_THAT(refusal("quantize model --calibration tokens.jsonl -o out --bits 8"), HasSubstr("another job"));
  EXPECT_EQ(quantize("out")["resumed_layers"], 3);
  EXPECT_TRUE(weights_of("out") == unbroken_);
}

TEST_F(Resume, LayersAfterASensitivityPassOutliveTheJobsRecordToo) {
  quantize("mixed", "--target-bits 3.5");
  const std::string unbroken = weights_of("mixed");
  for (const char* file : {"mixed/config.json", "mixed/checkpoint/job.h5"}) fs::remove(at(file));
  EXPECT_THAT(refusal("quantize model --calibration tokens.jsonl -o mixed --target-bits 5"), HasSubstr("another job"));
  EXPECT_EQ(quantize("mixed", "--target-bits 3.5")["resumed_layers"], 3);
  EXPECT_TRUE(weights_of("mixed") == unbroken);
}

TEST_F(Resume, AModelWhoseCheckpointIsLostIsNeverReplaced) {
  for (const auto& entry : fs::directory_iterator(at("out/checkpoint"))) fs::resize_file(entry, 0);
  EXPECT_THAT(refusal("quantize model --calibration tokens.jsonl -o out --bits 8"), HasSubstr("--bits was 4"));
  fs::remove(at("out/.gptq-dist.json"));
  EXPECT_THAT(refusal("quantize model --calibration tokens.jsonl -o out --bits 8"), HasSubstr("no sound record"));
  fs::remove_all(at("out/checkpoint"));
  EXPECT_THAT(refusal("quantize model --calibration tokens.jsonl -o out --bits 8"), HasSubstr("something else"));
  EXPECT_TRUE(weights_of("out") == unbroken_);
}

TEST_F(Resume, ExportWritesTheSameModelFromACompleteCheckpoint) {
  const std::string card = read_file(at("out/README.md"));
  unfinish();
  EXPECT_EQ(run("status out --json").json()["state"], "complete");
  EXPECT_EQ(run("export out").output, "out\n");
  EXPECT_TRUE(weights_of("out") == unbroken_);
  EXPECT_EQ(read_file(at("out/README.md")), card);

  fs::rename(at("model"), at("moved"));
  EXPECT_THAT(refusal("export out -o copy"), HasSubstr("model"));
  EXPECT_THAT(refusal("export out -o moved --model moved"), HasSubstr("already holds something"));
  EXPECT_EQ(run("export out -o copy --model moved", 2).code, 0);
  EXPECT_TRUE(weights_of("copy") == unbroken_);
  overwrite_tensor(at("moved"), "lm_head.weight", {0.5});
  EXPECT_THAT(refusal("export out --model moved"), HasSubstr("the weights changed"));
}

TEST_F(Resume, ExportLeavesTheModelAloneIfTheCheckpointIsNotWhole) {
  flip_byte(at("out/checkpoint/layer-0002.h5"),
            static_cast<Index>(fs::file_size(at("out/checkpoint/layer-0002.h5"))) - 100);
  EXPECT_THAT(refusal("export out --format compressed-tensors"), HasSubstr("damaged layer"));
  fs::remove(at("out/checkpoint/layer-0001.h5"));
  EXPECT_THAT(refusal("export out"), HasSubstr("layer 1 is missing"));
  EXPECT_THAT(refusal("export model"), HasSubstr("no checkpoint"));
  EXPECT_TRUE(weights_of("out") == unbroken_ && fs::exists(at("out/config.json")));
}

TEST_F(Resume, StatusTellsHowFarAJobGot) {
  EXPECT_THAT(run("status out").output, HasSubstr("finished: 3 of 3 layers"));
  unfinish();
  fs::remove(at("out/checkpoint/layer-0002.h5"));
  const Json status = run("status out --json").json();
  EXPECT_EQ(status["state"], "stopped");
  EXPECT_EQ(status["layers_done"], 2);
  EXPECT_NEAR(status["seconds_left"], status["seconds_spent"].get<double>() / 2, 1e-9);
  EXPECT_THAT(
      status["per_layer"][1]["error"].get<double>(),
      testing::AllOf(testing::Gt(0.01), testing::Lt(status["per_layer"][1]["plain_rounding_error"].get<double>())));
  EXPECT_THAT(refusal("status model"), HasSubstr("not the folder of a job"));
}

// Both need the layers that are left, and the second also the rotation of the release that began it.
TEST_F(Resume, CheckpointsOfFormatOneAreTakenUp) {
  for (const std::string recipe : {"default", "best"}) {
    const std::string model = fixtures() / "checkpoint-1/model";
    const std::string command = fmt::format(
        "quantize '{0}' --calibration '{0}/../tokens.jsonl' --asym --bits 8 --recipe {1} -o {1} --json", model, recipe);
    fs::copy(fixtures() / "checkpoint-1" / recipe, at(recipe), fs::copy_options::recursive);
    const Outcome outcome = run(command);
    ASSERT_EQ(outcome.code, 0) << outcome.log;
    EXPECT_EQ(outcome.json()["resumed_layers"], 1);
    EXPECT_EQ(outcome.json()["replayed_layers"], recipe == "best" ? 0 : 1);
    EXPECT_LT(
        run(fmt::format("eval {1} --reference '{0}' --text '{0}/../tokens.jsonl' --json", model, recipe)).json()["kl"],
        1e-3);
  }
}

TEST_F(Resume, AnotherJobIsRefusedWithWhatDiffers) {
  const std::string command = "quantize model -o out --calibration ";
  const auto listing = [&] { return shell("find out -printf '%p %s %T@\\n'").output; };
  const std::string before = listing();
  EXPECT_THAT(refusal(command + "tokens.jsonl --bits 8"), HasSubstr("--bits was 4 and is now 8"));
  EXPECT_THAT(
      refusal(command + "tokens.jsonl --recipe best --asym"),
      testing::AllOf(HasSubstr(R"(--recipe was "default" and is now "best")"), HasSubstr("--asym was not given")));
  EXPECT_THAT(refusal(command + "self"), HasSubstr("--calibration was"));
  write("other.jsonl", as_json_lines(random_samples({9})));
  EXPECT_THAT(refusal(command + "other.jsonl"), HasSubstr("--calibration was"));
  overwrite_tensor(at("model"), "model.layers.0.mlp.up_proj.weight", {0.5});
  EXPECT_THAT(refusal(command + "tokens.jsonl"), HasSubstr("the weights"));
  EXPECT_EQ(listing(), before);
}

TEST_F(Resume, SelfWrittenTextIsNotWrittenAgain) {
  const std::string command = "quantize model --samples 4 --seq-len 40 -o own";
  EXPECT_THAT(run(command).log, HasSubstr("Writing calibration text"));
  const std::string unbroken = weights_of("own");
  fs::remove(at("own/config.json"));
  fs::remove(at("own/checkpoint/layer-0000.h5"));
  EXPECT_THAT(run(command).log, testing::AllOf(HasSubstr("Quantizing"), Not(HasSubstr("Writing calibration text"))));
  EXPECT_TRUE(weights_of("own") == unbroken);
}

TEST_F(Resume, AFailedWriteIsAClearErrorAndLosesNothing) {
  for (const int blocks : {4, 100}) {  // too few for the job's record, then for the model
    const Outcome outcome =
        shell(fmt::format("ulimit -f {}; '{}' quantize model --calibration tokens.jsonl -o full", blocks, program_));
    EXPECT_EQ(outcome.code, 1);
    EXPECT_THAT(outcome.errors(),
                testing::ElementsAre(testing::AllOf(HasSubstr("cannot write"), HasSubstr("File too large"))));
    EXPECT_FALSE(fs::exists(at("full/config.json")));
  }
  quantize("full");
  EXPECT_TRUE(weights_of("full") == unbroken_);
}

}  // namespace
}  // namespace gptq::test
