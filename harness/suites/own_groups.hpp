// Cases of a user's operator, for a suite that cannot know of it.
#pragma once

#include "harness/suites/group.hpp"

namespace kvgate::harness {

// One that wraps an operator gets that operator's groups. Any other gets its default case and, if
// `varied`, other values of each of its axes.
void add_own_groups(std::vector<Group>& groups, const std::vector<std::string>& operators,
                    bool varied);

}  // namespace kvgate::harness
