#include "worker/ranks/machine.h"

#include "coordinator/cli/units.h"
#include "tests/support/files.h"
#include "worker/ranks/rank.h"

namespace gptq::test {
namespace {

class Machine : public InFolder {
 protected:
  Machine() { write("proc/meminfo", "MemTotal: 99999999 kB\nMemAvailable: 8388608 kB\n"); }

  ScopedVariable no_node_limit_{"SLURM_MEM_PER_NODE", ""};
  ScopedVariable no_cpu_limit_{"SLURM_MEM_PER_CPU", ""};
};

TEST_F(Machine, TheTightestAncestorCgroupCounts) {
  write("proc/self/cgroup", "0::/job/step\n");
  write("sys/fs/cgroup/job/step/cpu.max", "max 100000\n");
  write("sys/fs/cgroup/job/step/memory.max", "max\n");
  EXPECT_EQ(cpu_quota(at("")), std::nullopt);
  EXPECT_EQ(available_host_memory(at("")), 8 * kGiB);

  write("sys/fs/cgroup/job/cpu.max", "250000 100000\n");
  write("sys/fs/cgroup/job/memory.max", "3221225472\n");
  write("sys/fs/cgroup/job/memory.stat", "anon 1073741824\nfile 2000000000\n");
  EXPECT_EQ(cpu_quota(at("")), 2.5);
  EXPECT_EQ(available_host_memory(at("")), 2 * kGiB);
}

TEST_F(Machine, VersionOneCgroupsAndSlurmCount) {
  write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/job\n3:memory:/job\n");
  write("sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "400000\n");
  write("sys/fs/cgroup/cpu/job/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "4294967296\n");
  EXPECT_EQ(cpu_quota(at("")), 4);
  EXPECT_EQ(available_host_memory(at("")), 4 * kGiB);
  const ScopedVariable slurm("SLURM_MEM_PER_NODE", "1024");
  EXPECT_EQ(available_host_memory(at("")), kGiB);
}

TEST(Threads, FollowAffinityQuotaAndNeighbours) {
  const std::vector<int> all{0, 1, 2, 3, 4, 5};
  EXPECT_EQ(share_of_cores(all, {all}, {}), 6);
  EXPECT_EQ(share_of_cores(all, {all, all, all}, {}), 2);
  EXPECT_EQ(share_of_cores({0, 1, 2}, {{0, 1, 2}, {3, 4, 5}}, {}), 3);
  EXPECT_EQ(share_of_cores(all, {all, all}, 4.5), 2);
  EXPECT_EQ(share_of_cores({0}, {{0}, {0}}, {}), 1);
}

TEST(Sizes, ReadBackAsAtLeastWhatWasPrinted) {
  EXPECT_EQ(parse_size("8GiB"), 8 * kGiB);
  EXPECT_EQ(parse_size("1.5g"), 1536 * kMiB);
  EXPECT_EQ(parse_size("22 GB"), 22'000'000'000);
  for (const char* text : {"8", "", "-1GiB", "GiB", "8 gigs"}) EXPECT_EQ(parse_size(text), std::nullopt) << text;
  for (const Index bytes : {Index{1}, kGiB - 1, kGiB + 1, 7 * kGiB + 300 * kMiB})
    EXPECT_GE(parse_size(format_size(bytes)), bytes);
}

}  // namespace
}  // namespace gptq::test
