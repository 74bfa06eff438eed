// The counts of a hunt, and its results file.
#pragma once

#include "harness/faults/hunt.hpp"

namespace kvgate::harness {

// An incident counts once, and only if all its parts do.
struct Score {
  Index incidents = 0;
  Index entries = 0;
};

Score score(const std::vector<Quarry>& quarries, const std::function<bool(const Quarry&)>& counts);

// Throws BadInput.
void write_hunt(const Path& path, const std::vector<Quarry>& quarries, const Facts& device);

}  // namespace kvgate::harness
