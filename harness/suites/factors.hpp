// Reads the `axes` and `exclude` of a suite's group.
#pragma once

#include <vector>

#include "harness/core/field.hpp"
#include "harness/suites/group.hpp"

namespace kvgate::harness {

// A factor replaces any that the group has of that name, and null removes it.
void read_factors(const Field& axes, Group& group);

std::vector<Exclusion> read_exclusions(const Field& exclude, const Case& base);

}  // namespace kvgate::harness
