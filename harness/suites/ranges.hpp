// Cases at values that no group names, along the whole range of every numeric axis.
#pragma once

#include <vector>

#include "harness/suites/suite.hpp"

namespace kvgate::harness {

// With the axis, the name of a fixed range's entry.
inline const std::string range_prefix = "range-";

struct Ranges {
  Index draws = 1;      // Of each rung.
  bool moving = false;  // Whether the context's draw seeds them.
  double max_bytes = 2e6;
  double max_flops = 1e7;
};

// Each is one of the suite's small, supported cases with one axis moved, and its lengths set around
// the new value if that is a tile's. Fixed ranges leave out the rungs that `given` has already.
std::vector<SuiteEntry> range_entries(const Ranges& ranges, const std::vector<SuiteEntry>& given,
                                      const SuiteContext& context);

}  // namespace kvgate::harness
