// Which kernel is to run which case.
#pragma once

#include <string>
#include <vector>

#include "harness/runner/lineup.hpp"
#include "harness/runner/selection.hpp"

namespace kvgate::harness {

// The `check` of a timing's record.
inline const std::string time_check = "time";

struct Job {
  const Subject* subject;
  SuiteEntry entry;
  bool required = false;  // It fails if the kernel does not support the case.
};

struct Plan {
  std::vector<Heading::SuiteUsed> suites;
  std::vector<Job> jobs;
};

// A kernel gets a suite's cases of the operators that it implements, and all that match `required`.
Plan plan_checks(const Lineup& lineup, const Selection& selection,
                 const std::vector<std::string>& required = {});

// The cases do not depend on what the kernels support, and a case's jobs follow each other.
Plan plan_timings(const Lineup& lineup, const Selection& selection,
                  const std::vector<std::string>& required = {});

Heading heading_of(const Lineup& lineup, const Plan& plan);

}  // namespace kvgate::harness
