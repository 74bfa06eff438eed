// Which kernel is to run which case.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/runner/obligations.hpp"
#include "harness/runner/run_targets.hpp"
#include "harness/runner/selection.hpp"

namespace kvgate::harness {

// The `check` of a timing's record.
inline const std::string time_check = "time";

struct Job {
  const KernelUnderTest* subject;
  SuiteEntry entry;
  bool required = false;      // It fails if the kernel does not support the case.
  bool compiles = false;      // It is the first of its compile key.
  std::string declined = {};  // Why it is unsupported, if that is known already.
};

struct Plan {
  std::vector<RunHeader::SuiteUsed> suites;
  std::vector<Job> jobs;
  Obligations obligations = {};
  Inapplicable inapplicable = {};
  Shard shard = {};
};

// A kernel gets a suite's cases of the operators that it implements, and all that are required.
// Its query worker is stopped, unless `keep_warm` says that it is to be timed afterwards.
Plan plan_checks(const RunTargets& targets, const Selection& selection,
                 std::optional<Index> max_compile_keys = {}, bool keep_warm = false);

// The cases do not depend on what the kernels support, and a case's jobs follow each other.
Plan plan_timings(const RunTargets& targets, const Selection& selection);

RunHeader header_of(const RunTargets& targets, const Plan& plan);

}  // namespace kvgate::harness
