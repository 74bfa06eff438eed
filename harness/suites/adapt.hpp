// Gives a suite's groups the shapes and lengths of a user's workload.
#pragma once

#include <vector>

#include "harness/suites/group.hpp"

namespace kvgate::harness {

// Drops the groups of operators that the workload does not use.
void adapt(std::vector<Group>& groups, const Workload& workload);

}  // namespace kvgate::harness
