// deploy/slurm/, under a real Slurm.

#include "tests/support/program.h"

namespace gptq::test {
namespace {

using testing::AllOf;

class Slurm : public WithProgram {
 protected:
  void SetUp() override {
    if (shell("unshare --net --uts --pid --mount-proc --fork sh -c 'ip link add one type veth && command -v slurmctld "
              "munged'")
            .code != 0)
      GTEST_SKIP() << "a Slurm of our own needs root, namespaces and its packages";
    write_model(tiny_llama({{"num_hidden_layers", 60}}), at("model"));
    write("tokens.jsonl", as_json_lines(random_samples(std::vector<Index>(60, 200))));
  }

  /// Submits the job, runs `meanwhile` once it has done a layer, and prints how it ended. Returns that and its log.
  [[nodiscard]] Outcome submit(const std::string& options, const std::string& meanwhile) const {
    write("steps.sh", fmt::format(R"sh(
      await() {{ while ((SECONDS < 240)); do eval "$1" && return; sleep 0.01; done; echo "never: $1"; exit 1; }}
      GPTQ_DIST='{}' sbatch --quiet --ntasks 2 {} '{}' model --calibration tokens.jsonl -o out
      await '[ -e out/checkpoint/layer-0001.h5 ] || grep -qs error: gptq-dist-1.log'
      {}
      await 'sleep 0.2; [ -z "$(squeue --noheader)" ]'
      scontrol show job 1 | grep -Eo '(JobState|Restarts)=\w+'
      cat gptq-dist-1.log >&2)sh",
                                  program_, options, fixtures() / "../../deploy/slurm/quantize.sbatch", meanwhile));
    return shell(fmt::format("'{}' bash steps.sh", fixtures() / "../cluster/with_slurm.sh"));
  }

  void expect_a_requeue_on_warning() const {
    const Outcome outcome = submit("--time 10", "scancel --batch --signal USR1 1");
    EXPECT_EQ(outcome.output, "JobState=COMPLETED\nRestarts=1\n") << outcome.log;
    EXPECT_THAT(outcome.log, AllOf(HasSubstr("2 ranks"), HasSubstr("Stopped for SIGUSR1 with"),
                                   HasSubstr("0 of them are replayed")));
    quantize("unbroken", "", 2);
    EXPECT_TRUE(weights_of("out") == weights_of("unbroken"));
  }
};

TEST_F(Slurm, AWarningToTheBatchShellRequeuesAJobUnderSrun) {
  expect_a_requeue_on_warning();
}

TEST_F(Slurm, AWarningToTheBatchShellRequeuesAJobUnderMpirun) {
  const ScopedVariable launcher("GPTQ_LAUNCHER", "mpirun");
  expect_a_requeue_on_warning();
}

TEST_F(Slurm, ACancelledJobStaysCancelled) {
  const Outcome outcome = submit("--time 10", "scancel 1");
  EXPECT_EQ(outcome.output, "JobState=CANCELLED\nRestarts=0\n") << outcome.log;
  EXPECT_EQ(run("status out --json").json()["state"], "stopped");
}

// The shortest limit is a minute. Holding the ranks up makes the work outlast it on any machine.
TEST_F(Slurm, AJobLongerThanItsTimeLimitFinishesWithNoHelp) {
  const Outcome outcome =
      submit("--time 1 --signal B:USR1@1", "pkill -STOP -x gptq-dist; sleep 47; pkill -CONT -x gptq-dist");
  EXPECT_THAT(outcome.output, testing::MatchesRegex("JobState=COMPLETED\nRestarts=[1-9]\n")) << outcome.log;
  EXPECT_TRUE(fs::exists(at("out/config.json")));
}

}  // namespace
}  // namespace gptq::test
