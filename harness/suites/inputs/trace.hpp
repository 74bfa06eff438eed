// Batches with the lengths and the prefix sharing of a trace's requests.
#pragma once

#include <vector>

#include "harness/core/files.hpp"
#include "harness/suites/inputs/workload.hpp"

namespace kvgate::harness {

// The longest request alone; for each size, a random sample of the whole trace; and, if the trace
// names its prefix blocks, the requests that share the most. Memory does not grow with the file.
// Throws BadInput.
std::vector<Pairs> trace_batches(const Path& path, const std::vector<Index>& sizes);

}  // namespace kvgate::harness
