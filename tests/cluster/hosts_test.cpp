#include "tests/support/program.h"

namespace gptq::test {
namespace {

using Hosts = WithProgram;

TEST_F(Hosts, NeedNoSharedFolder) {
  const std::string script = fixtures() / "../cluster/two_hosts.sh";
  if (shell("unshare --net --mount --uts ip link add one type veth peer name two").code != 0) {
    GTEST_SKIP() << "network namespaces need root and iproute2";
  }
  const Outcome outcome = shell(
      fmt::format("'{}' " GPTQ_MPIRUN " '{}' quantize model --calibration tokens.jsonl -o apart", script, program_));
  ASSERT_EQ(outcome.code, 0) << outcome.log;
  EXPECT_THAT(outcome.log, HasSubstr("the second host sees 0 files"));
  quantize("together", "", 2);
  EXPECT_TRUE(weights_of("apart") == weights_of("together"));
}

}  // namespace
}  // namespace gptq::test
