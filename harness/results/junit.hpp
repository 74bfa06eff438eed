// A run as JUnit XML, for the test views of CI systems.
#pragma once

#include "harness/results/journal.hpp"

namespace kvgate::harness {

// A test is one check of one case. `error` says why the run ended early, if it did.
void write_junit(const Path& path, const Journal& journal, const Tally& tally, double seconds,
                 const std::string& error);

// For a run that has no records to give.
void write_junit_error(const Path& path, const std::string& error);

}  // namespace kvgate::harness
