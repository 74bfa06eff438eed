#include "harness/core/control_groups.hpp"

#include <algorithm>
#include <fstream>
#include <string>

namespace kvgate::harness {
namespace {

void lower_to(std::optional<Index>& limit, Index value) {
  if (value > 0) limit = std::min(limit.value_or(value), value);
}

// No limit is written as "max", as -1 or as a huge number, and none of those lowers anything.
void read_group(const std::filesystem::path& folder, GroupLimits& limits) {
  for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
    if (Index bytes = 0; std::ifstream(folder / file) >> bytes)
      lower_to(limits.memory_bytes, bytes);
  }
  Index quota = 0;
  Index period = 0;
  const bool stated = (std::ifstream(folder / "cpu.max") >> quota >> period) ||
                      ((std::ifstream(folder / "cpu.cfs_quota_us") >> quota) &&
                       (std::ifstream(folder / "cpu.cfs_period_us") >> period));
  if (stated && quota > 0 && period > 0) lower_to(limits.cores, ceil_div(quota, period));
}

}  // namespace

GroupLimits group_limits(const std::filesystem::path& memberships,
                         const std::filesystem::path& mount) {
  GroupLimits limits;
  read_group(mount, limits);
  // Each line is ID:CONTROLLERS:PATH. Under v2 there are no controllers, and one hierarchy.
  std::ifstream lines(memberships);
  for (std::string id, controllers, path; std::getline(lines, id, ':') &&
                                          std::getline(lines, controllers, ':') &&
                                          std::getline(lines, path);) {
    auto folder = mount / controllers;
    read_group(folder, limits);
    for (const auto& part : std::filesystem::path(path).relative_path()) {
      read_group(folder /= part, limits);
    }
  }
  return limits;
}

}  // namespace kvgate::harness
