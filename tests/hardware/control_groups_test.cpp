#include "harness/core/control_groups.hpp"

#include <gmock/gmock.h>
#include <unistd.h>

#include <fstream>
#include <map>

namespace kvgate::harness {
namespace {

GroupLimits limits_of(const std::map<std::string, std::string>& files) {
  const auto root =
      std::filesystem::path(testing::TempDir()) / ("cgroups-" + std::to_string(getpid()));
  for (const auto& [name, text] : files) {
    create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  }
  const auto limits = group_limits(root / "self", root);
  remove_all(root);
  return limits;
}

TEST(ControlGroups, AJobsLimitHoldsForItsTasks) {
  const auto limits = limits_of({{"self", "0::/slurm/job_7/step_batch\n"},
                                 {"slurm/memory.max", "9000\n"},
                                 {"slurm/job_7/memory.max", "4096\n"},
                                 {"slurm/job_7/cpu.max", "250000 100000\n"},
                                 {"slurm/job_7/step_batch/memory.max", "max\n"},
                                 {"slurm/job_7/step_batch/cpu.max", "max 100000\n"},
                                 {"slurm/job_8/memory.max", "1\n"}});
  EXPECT_EQ(limits.memory_bytes, 4096);
  EXPECT_EQ(limits.cores, 3);
}

TEST(ControlGroups, VersionOneHasAHierarchyForEachController) {
  const auto limits = limits_of({{"self", "5:memory:/slurm/job_7\n3:cpu,cpuacct:/\n"},
                                 {"memory/memory.limit_in_bytes", "9223372036854771712\n"},
                                 {"memory/slurm/job_7/memory.limit_in_bytes", "8192\n"},
                                 {"cpu,cpuacct/cpu.cfs_quota_us", "-1\n"},
                                 {"cpu,cpuacct/cpu.cfs_period_us", "100000\n"}});
  EXPECT_EQ(limits.memory_bytes, 8192);
  EXPECT_EQ(limits.cores, std::nullopt);
}

}  // namespace
}  // namespace kvgate::harness
