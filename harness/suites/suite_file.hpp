// Reads a suite file, and those that it includes, into groups.
#pragma once

#include <string>
#include <vector>

#include "harness/suites/group.hpp"
#include "harness/suites/ranges.hpp"

namespace kvgate::harness {

constexpr double max_suite_cases = 200'000;
constexpr double max_group_tuples = 2'000'000;

struct SuiteFile {
  Suite suite;  // With no entries.
  std::vector<Group> groups = {};
  std::vector<Ranges> ranges = {};
};

// Throws BadInput, also for a suite over the limits. A stock suite gains groups for those of
// `operators` that are a user's own.
SuiteFile read_suite_file(const std::string& name_or_path, const Workload& workload = {},
                          const std::vector<std::string>& operators = {});

}  // namespace kvgate::harness
