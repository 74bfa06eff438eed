// The limits that a container or a Slurm job puts on this process.
#pragma once

#include <filesystem>
#include <optional>

#include "harness/core/integers.hpp"

namespace kvgate::harness {

struct GroupLimits {
  std::optional<Index> memory_bytes;
  std::optional<Index> cores;
};

// The least along the path from each of the process's groups up to the root, in cgroup v1 or v2.
GroupLimits group_limits(const std::filesystem::path& memberships = "/proc/self/cgroup",
                         const std::filesystem::path& mount = "/sys/fs/cgroup");

}  // namespace kvgate::harness
