// A run as JUnit XML, for the test views of CI systems.
#pragma once

#include "harness/results/journal.hpp"

namespace kvgate::harness {

// A test is one check of one case. Throws BadInput.
void write_junit(const Path& path, const Journal& journal, const Tally& tally, double seconds);

}  // namespace kvgate::harness
