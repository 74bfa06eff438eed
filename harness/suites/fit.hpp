// Adds the cases that a suite needs in order to say something of one kernel.
#pragma once

#include "harness/suites/suite_file.hpp"

namespace kvgate::harness {

// `cases` has those of each group. A fitted group of which the kernel supports no case gets the
// nearest ones that it does, unless the group is about a feature that it lacks. A suite that covers
// the kernel gets an entry for each listed feature that no supported case has.
std::vector<SuiteEntry> fitted_entries(const SuiteFile& file,
                                       const std::vector<std::vector<Case>>& cases,
                                       const SuiteContext& context);

}  // namespace kvgate::harness
