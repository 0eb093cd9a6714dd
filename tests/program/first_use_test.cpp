// What a new user meets: the installed files, the help, mistyped words and `doctor`'s advice.

#include "coordinator/commands/cluster_faults.h"
#include "tests/support/local_hub.h"
#include "tests/support/program.h"

namespace gptq::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;

using FirstUse = WithProgram;

TEST_F(FirstUse, TheInstalledProgramRunsWithItsManualAndCompletions) {
  ASSERT_EQ(shell("'" GPTQ_CMAKE "' --install '" GPTQ_BUILD "' --prefix prefix && mv prefix moved").code, 0);
  program_ = at("moved/bin/gptq-dist");
  EXPECT_EQ(quantize("out")["layers"], 3);
  EXPECT_THAT(run("--version").output, HasSubstr("Back ends: CPU"));
  EXPECT_THAT(read_file(at("moved/share/man/man1/gptq-dist.1")), HasSubstr(R"(\-\-even\-sparsity)"));
  const auto completed = [&](const std::string& words, int last) {
    return shell(fmt::format("bash -c '. moved/share/bash-completion/completions/gptq-dist; COMP_WORDS=(x {}); "
                             "COMP_CWORD={}; _gptq_dist; echo ${{COMPREPLY[*]}}'",
                             words, last))
        .output;
  };
  EXPECT_EQ(completed("e", 1), "eval export\n");
  EXPECT_EQ(completed("eval --pro", 2), "--protocol\n");
  EXPECT_EQ(completed("quantize --scheme w", 3), "w8a8 w4a8\n");
}

TEST_F(FirstUse, HelpHasExamplesAndFitsAScreen) {
  for (const std::string command : {"", "quantize", "eval", "generate", "status", "export", "fetch", "doctor"}) {
    const std::string help = run(command + " --help").output;
    EXPECT_THAT(help, HasSubstr("Examples:"));
    EXPECT_LE(std::ranges::count(help, '\n'), 24) << help;
  }
  EXPECT_THAT(run("quantize --help-all").output, HasSubstr("--damp"));
}

TEST_F(FirstUse, AMistypedWordGetsASuggestion) {
  for (const auto& [arguments, meant] : {std::pair{"quantise model", "quantize"},
                                         {"quantize model --group_size=32", "--group-size"},
                                         {"quantize model --recipe bets", "best"},
                                         {"quantize falcon40b", "falcon-40b"},
                                         {"eval modle --text tokens.jsonl", "model"}})
    EXPECT_THAT(refusal(arguments), HasSubstr(fmt::format("Did you mean {}?", meant)));
  EXPECT_THAT(refusal("quantize model --zzzzzz"), Not(HasSubstr("Did you mean")));
}

TEST_F(FirstUse, AHubTokenIsInNoLogAndNoOutput) {
  LocalHub hub;
  hub.add_folder("owner/model", at("model"));
  hub.set_faults({.busy_answers = 1, .required_token = "hf_secret"});
  const std::string command = fmt::format("'{}' quantize owner/model --calibration tokens.jsonl -o out", program_);
  const Outcome refused = shell("HF_TOKEN=hf_secret_but_wrong " + command);
  const Outcome taken = shell("HF_TOKEN=hf_secret " + command);
  EXPECT_NE(refused.code, 0);
  ASSERT_EQ(taken.code, 0) << taken.log;
  EXPECT_THAT(refused.log + taken.log + taken.output, Not(HasSubstr("hf_secret")));
  EXPECT_EQ(shell("grep -r hf_secret out hf").code, 1);
}

TEST_F(FirstUse, ALauncherOfAnotherMpiIsFoundOut) {
  const ScopedVariable count("PMI_SIZE", "4");
  EXPECT_THAT(refusal("doctor"), HasSubstr("4 separate programs"));
}

TEST(ClusterFaults, AreEachNamedWithWhatToDo) {
  const Surroundings sound{.allowed_cpus = 16, .host_cpus = 64, .ranks_on_host = 4, .shared_memory = 8 * kGiB};
  const auto faults_with = [&](const auto& change) {
    Surroundings seen = sound;
    change(seen);
    return find_faults(seen, [](const fs::path& folder) { return folder == "/small" ? kGiB : 100 * kGiB; });
  };
  EXPECT_THAT(faults_with([](Surroundings& seen) { seen.folders = {{"-o", "/large"}}; }), testing::IsEmpty());
  EXPECT_THAT(faults_with([](Surroundings& seen) { seen.allowed_cpus = 1; }), ElementsAre(HasSubstr("--bind-to none")));
  EXPECT_THAT(faults_with([](Surroundings& seen) { seen.shared_memory = 64 * kMiB; }),
              ElementsAre(HasSubstr("--shm-size")));
  EXPECT_THAT(faults_with([](Surroundings& seen) { seen.folders = {{"--scratch", "/small"}}; }),
              ElementsAre(AllOf(HasSubstr("/small"), HasSubstr("--scratch"))));
}

}  // namespace
}  // namespace gptq::test
