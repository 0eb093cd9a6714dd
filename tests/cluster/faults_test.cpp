// Signals, kills, frozen ranks and damaged files, on jobs that really run.

#include <csignal>
#include <random>
#include <thread>

#include "storage/io/model_files.h"
#include "tests/support/job.h"

namespace gptq::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;

constexpr const char* kCommand = "quantize model --calibration tokens.jsonl -o out --json ";

class Faults : public WithProgram {
 protected:
  Faults() { make_job(24); }

  /// Long enough to be interrupted, however quick the machine.
  void make_job(int layers) const {
    write_model(tiny_llama({{"num_hidden_layers", layers}}), at("model"));
    write("tokens.jsonl", as_json_lines(random_samples(std::vector<Index>(41, 200))));
  }

  [[nodiscard]] Job start(int ranks, const std::string& arguments = kCommand) const {
    return {at(""), ranks > 0 ? fmt::format("{} -np {}", mpirun(), ranks) : "", program_, arguments};
  }

  [[nodiscard]] int layers_done() const {
    int done = 0;
    while (fs::exists(at(fmt::format("out/checkpoint/layer-{:04}.h5", done)))) ++done;
    return done;
  }

  void await_a_layer() const {
    const int before = layers_done();
    ASSERT_TRUE(eventually([&] { return layers_done() > before; }));
  }

  /// Leaves out/ with some more layers, and the states after them.
  void run_and_stop(int ranks, int rank, int signal, const std::string& options = "") const {
    Job job = start(ranks, kCommand + options);
    await_a_layer();
    job.signal(rank, signal);
    const Outcome outcome = job.wait();
    ASSERT_EQ(outcome.code, 75) << outcome.log;
    EXPECT_THAT(outcome.log,
                AllOf(HasSubstr(fmt::format("with {} of 24 layers done", layers_done())), Not(HasSubstr("error: "))));
    EXPECT_FALSE(fs::exists(at("out/config.json")));
  }
};

TEST_F(Faults, ASignalToAnyOneRankStopsAllAtACheckpoint) {
  quantize("unbroken", "", 3);
  run_and_stop(3, 2, SIGUSR1);
  run_and_stop(3, 1, SIGTERM);
  run_and_stop(3, 0, SIGINT);
  EXPECT_EQ(quantize("out", "", 3)["replayed_layers"], 0);
  EXPECT_TRUE(weights_of("out") == weights_of("unbroken"));
  EXPECT_THAT(list_files(at("out")), Not(testing::Contains(testing::AnyOf(HasSubstr("states"), HasSubstr(".part")))));
}

TEST_F(Faults, EveryRecipeResumesToTheSameBytes) {
  for (const std::string options :
       {"--recipe best", "--recipe classic --asym --act-order", "--equalize --target-bits 3.3 --skip 1.mlp"}) {
    fs::remove_all(at("unbroken"));
    quantize("unbroken", options);
    for (const bool from_states : {true, false}) {
      fs::remove_all(at("out"));
      run_and_stop(0, 0, SIGTERM, options);
      if (!from_states) fs::remove(at(fmt::format("out/checkpoint/states-{:04}.h5", layers_done())));
      EXPECT_EQ(quantize("out", options)["replayed_layers"] == 0, from_states);
      EXPECT_TRUE(weights_of("out") == weights_of("unbroken")) << options;
    }
  }
}

TEST_F(Faults, EachSensitivityPassGoesOnWhereItStopped) {
  const std::string options = "--sparsity 0.3 --target-bits 3.3";
  const auto stop_in = [&](const std::string& pass, int ranks) {
    Job job = start(ranks, kCommand + options);
    EXPECT_TRUE(eventually([&] {
      return fs::exists(at("out/checkpoint/survey.h5")) &&
             read_file(at("out/checkpoint/survey.h5")).contains(R"("surveys":[")" + pass);
    }));
    job.signal(0, SIGUSR1);
    const Outcome outcome = job.wait();
    EXPECT_EQ(outcome.code, 75) << outcome.log;
    EXPECT_THAT(outcome.log, HasSubstr(" of 24 layers measured"));
    return outcome.log;
  };
  quantize("unbroken", options, 2);
  stop_in("sparsity", 2);
  EXPECT_THAT(refusal(kCommand + std::string("--sparsity 0.3")), HasSubstr("--target-bits was 3.3"));
  EXPECT_THAT(run("status out").output, HasSubstr("stopped: the sensitivity pass of"));
  EXPECT_THAT(stop_in("width", 2), HasSubstr("layers are already measured"));
  fs::copy(at("out"), at("alone"), fs::copy_options::recursive);

  const Outcome outcome = run(kCommand + options, 2);
  EXPECT_THAT(outcome.log, HasSubstr("layers are already measured"));
  EXPECT_TRUE(weights_of("out") == weights_of("unbroken"));
  EXPECT_THAT(list_files(at("out")), Not(testing::Contains(HasSubstr("survey"))));
  quantize("alone", options);
  const double unbroken = divergence_of("unbroken");
  EXPECT_NEAR(divergence_of("alone"), unbroken, 0.15 * unbroken);
}

TEST_F(Faults, SavedStatesServeAnyNumberOfRanks) {
  quantize("unbroken");
  run_and_stop(3, 0, SIGUSR1);
  run_and_stop(2, 1, SIGUSR1);
  EXPECT_EQ(quantize("out", "--host-memory 200MiB")["replayed_layers"], 0);
  const double unbroken = divergence_of("unbroken");
  EXPECT_NEAR(divergence_of("out"), unbroken, 0.1 * unbroken);
}

TEST_F(Faults, TheEndOfASlurmJobStopsItInTime) {
  make_job(2000);
  const ScopedVariable end("SLURM_JOB_END_TIME", std::to_string(std::time(nullptr) + 4));
  const Outcome outcome = start(2).wait();
  EXPECT_EQ(outcome.code, 75);
  EXPECT_THAT(outcome.log, HasSubstr("Stopped for the job's time limit"));
}

TEST_F(Faults, AStopBeforeTheFirstLayerWaitsForNothing) {
  Job job = start(2, "quantize model -o out --samples 100000 --seq-len 64");
  ASSERT_TRUE(eventually([&] { return fs::exists(at("out/checkpoint/lock")); }));
  job.signal(1, SIGTERM);
  const Outcome outcome = job.wait();
  EXPECT_EQ(outcome.code, 75);
  EXPECT_THAT(outcome.log, HasSubstr("Stopped for SIGTERM. The same command resumes."));
}

TEST_F(Faults, AKilledRankEndsTheJobAndIsNamed) {
  for (const int rank : {1, 0}) {
    Job job = start(3);
    await_a_layer();
    job.signal(rank, SIGKILL);
    const Outcome outcome = job.wait();
    EXPECT_GT(outcome.code, 0);
    EXPECT_THAT(outcome.errors(), ElementsAre(AllOf(HasSubstr(fmt::format("rank {} (", rank)), HasSubstr("has died"))))
        << outcome.log;
  }
}

TEST_F(Faults, AFrozenRankEndsTheJobAndIsNamed) {
  const ScopedVariable deadline("GPTQ_RANK_TIMEOUT", "3");
  for (const int rank : {2, 0}) {
    Job job = start(3);
    await_a_layer();
    job.signal(rank, SIGSTOP);
    const Outcome outcome = job.wait();
    EXPECT_EQ(outcome.code, 1);
    EXPECT_THAT(outcome.errors(),
                ElementsAre(AllOf(HasSubstr(fmt::format("rank {} (", rank)), HasSubstr("not answered for 3 s"))))
        << outcome.log;
  }
}

TEST_F(Faults, AHungFileSystemEndsTheJobWithTheRanksNameAndItResumes) {
  const ScopedVariable deadline("GPTQ_RANK_TIMEOUT", "1");
  for (const int ranks : {0, 2}) {
    fs::remove_all(at("out"));
    fs::remove_all(at("unbroken"));
    quantize("unbroken", "", ranks);
    const Outcome outcome =
        Job(at(""), ranks > 0 ? mpirun() + " -np 2" : "", "env",
            fmt::format("LD_PRELOAD='{}' HUNG_FILE=layer-0003 '{}' {}", GPTQ_HUNG_DISK, program_, kCommand))
            .wait();
    EXPECT_EQ(outcome.code, 1);
    EXPECT_THAT(outcome.errors(), ElementsAre(AllOf(HasSubstr("rank 0 ("), HasSubstr(" s for a file system"))))
        << outcome.log;
    EXPECT_EQ(quantize("out", "", ranks)["resumed_layers"], 3);
    EXPECT_TRUE(weights_of("out") == weights_of("unbroken"));
  }
}

TEST_F(Faults, ASlowPipeIsNoHungFileSystem) {
  const ScopedVariable deadline("GPTQ_RANK_TIMEOUT", "1");
  const Outcome outcome = shell(fmt::format(
      "mkfifo slow.jsonl; (sleep 4; cat tokens.jsonl >slow.jsonl) & '{}' eval model --text slow.jsonl --windows 1",
      program_));
  EXPECT_EQ(outcome.code, 0) << outcome.log;
}

TEST_F(Faults, ASlowRankDoesNotCountAsFrozen) {
  const ScopedVariable deadline("GPTQ_RANK_TIMEOUT", "2");
  // Rank 1 has no sample, and waits all the while that the root works through the only one.
  write_model(tiny_llama({{"num_hidden_layers", 1}, {"max_position_embeddings", 1 << 20}}), at("model"));
  write("tokens.jsonl", as_json_lines(random_samples({1 << 19})));
  Job job = start(2);
  ASSERT_TRUE(eventually([&] { return fs::exists(at("out/checkpoint/job.h5")); }));
  std::this_thread::sleep_for(std::chrono::seconds(4));
  EXPECT_TRUE(job.is_running()) << job.wait().log;
  // Nor is its layer waited for when the user insists.
  for (int press = 0; press < 2; ++press, std::this_thread::sleep_for(std::chrono::milliseconds(200)))
    job.signal(0, SIGINT);
  EXPECT_EQ(job.wait().code, 75);
}

TEST_F(Faults, AJobThatIsSuspendedAsAWholeGoesOn) {
  const ScopedVariable deadline("GPTQ_RANK_TIMEOUT", "2");
  Job job = start(2);
  await_a_layer();
  for (const int rank : {0, 1}) job.signal(rank, SIGSTOP);
  std::this_thread::sleep_for(std::chrono::seconds(3));
  for (const int rank : {0, 1}) job.signal(rank, SIGCONT);
  EXPECT_EQ(job.wait().code, 0);
}

TEST_F(Faults, ASecondJobIsKeptOutAndStatusSeesTheFirst) {
  Job first = start(0);
  await_a_layer();
  first.signal(0, SIGSTOP);
  EXPECT_THAT(refusal(kCommand), HasSubstr("is working in out"));
  EXPECT_EQ(run("status out --json").json()["state"], "running");
  first.kill_all();
  EXPECT_EQ(run("status out --json").json()["state"], "stopped");
  EXPECT_GT(quantize("out")["resumed_layers"], 0);
}

TEST_F(Faults, NoDamageToAnyCheckpointFileChangesTheResult) {
  write("tokens.jsonl", as_json_lines(random_samples(std::vector<Index>(12, 200))));
  quantize("unbroken");
  run_and_stop(0, 0, SIGTERM);
  fs::rename(at("out"), at("stopped"));
  const std::vector<std::string> files = list_files(at("stopped/checkpoint"));
  for (const std::string& name :
       {files.front(), std::string("layer-0000.h5"), files[files.size() - 3], std::string("lock"), files.back()}) {
    for (const std::string damage : {"cut", "flip", "delete"}) {
      fs::remove_all(at("out"));
      fs::copy(at("stopped"), at("out"), fs::copy_options::recursive);
      const fs::path file = at("out/checkpoint") / name;
      const auto size = static_cast<Index>(fs::file_size(file));
      if (damage == "cut") fs::resize_file(file, size / 2);
      if (damage == "flip") flip_byte(file, size - 9);
      if (damage == "delete") fs::remove(file);
      const Outcome outcome = run(kCommand);
      ASSERT_EQ(outcome.code, 0) << damage << ' ' << name << outcome.log;
      EXPECT_TRUE(weights_of("out") == weights_of("unbroken")) << damage << ' ' << name;
      EXPECT_TRUE(damage != "cut" || name == "lock" || outcome.log.contains(name + " is damaged")) << name;
    }
  }
}

TEST_F(Faults, AFullDiskIsAClearErrorAndTheRunResumesOnceThereIsRoom) {
  if (shell("mkdir disk && unshare --mount mount -t tmpfs none disk").code != 0)
    GTEST_SKIP() << "a small disk needs root";
  quantize("unbroken");
  write("fill.sh", fmt::format(R"(
    mount -t tmpfs -o size=8M none disk
    job() {{ '{}' quantize model --calibration tokens.jsonl -o disk/out; }}
    job & until [ -e disk/out/checkpoint/layer-0001.h5 ]; do sleep 0.005; done
    while kill -0 $! 2>/dev/null; do cat /dev/zero >>disk/filler 2>/dev/null; done
    wait $!; echo $?; ls disk/out
    job; echo $?
    rm disk/filler; job; cmp disk/out/model.safetensors unbroken/model.safetensors && echo same)",
                               program_));
  const Outcome outcome = shell("unshare --mount sh fill.sh");
  EXPECT_THAT(outcome.output, testing::MatchesRegex("1\ncheckpoint\n[12]\ndisk/out\nsame\n")) << outcome.log;
  EXPECT_THAT(outcome.errors(), ElementsAre(HasSubstr("No space left on device"),
                                            testing::AnyOf(HasSubstr("No space left"), HasSubstr("free, but"))));
}

// KILLS=200 in the environment makes it the full test.
TEST_F(Faults, AKillAtAnyMomentEndsInTheSameBytes) {
  const char* setting = std::getenv("KILLS");
  const int kills = setting == nullptr ? 12 : std::stoi(setting);
  write_model(tiny_llama({{"num_hidden_layers", 8}}), at("model"));
  const std::string command = "quantize model --samples 24 --seq-len 128 --json -o ";
  std::mt19937 random(5);  // NOLINT(bugprone-random-generator-seed)
  std::map<std::string, int> moments;
  for (const int ranks : {0, 2, 3}) {
    const std::string unbroken = "unbroken" + std::to_string(ranks);
    const double seconds = start(ranks, command + unbroken).wait().json()["seconds"];
    for (int kill = 0, hits = 0; hits < ceil_div(kills, 3); ++kill) {
      fs::remove_all(at("out"));
      Job job = start(ranks, command + "out");
      // The export is short, so every third kill is timed from its start.
      const bool late = kill % 3 == 2;
      ASSERT_TRUE(eventually([&] { return fs::exists(at(late ? "out/checkpoint/layer-0008.h5" : "out")); }));
      std::this_thread::sleep_for(
          std::chrono::duration<double>(std::uniform_real_distribution(0.0, late ? 0.008 : seconds)(random)));
      job.kill_all();

      const bool looks_whole = fs::exists(at("out/config.json"));
      hits += looks_whole ? 0 : 1;
      ++moments[looks_whole                               ? "finished"
                : layers_done() > 8                       ? "export"
                : fs::exists(at("out/checkpoint/job.h5")) ? "layers"
                                                          : "calibration"];
      EXPECT_TRUE(!looks_whole || (weights_of("out") == weights_of(unbroken) && fs::exists(at("out/tokenizer.json"))));
      ASSERT_TRUE(eventually([&] { return !run("status out --json").output.contains("running"); }));
      const Outcome outcome = run(command + "out", ranks);
      ASSERT_EQ(outcome.code, 0) << outcome.log;
      ASSERT_TRUE(weights_of("out") == weights_of(unbroken)) << ranks << " ranks, kill " << kill;
    }
  }
  fmt::print("Killed during: {}\n", moments);
}

}  // namespace
}  // namespace gptq::test
