// The counts of a run, and its results file.
#pragma once

#include "harness/runner/faults/fault_run.hpp"

namespace kvgate::harness {

// An incident counts once, and only if all its parts do.
struct Score {
  Index incidents = 0;
  Index entries = 0;  // The bugs of the catalogue's first series, B.
  Index later = 0;    // Those that came with their operator or format.
};

Score score(const std::vector<FaultResult>& results,
            const std::function<bool(const FaultResult&)>& counts);

// Throws BadInput.
void write_fault_results(const Path& path, const std::vector<FaultResult>& results,
                         const Facts& device);

}  // namespace kvgate::harness
