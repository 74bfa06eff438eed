// All-reduce and all-gather at the sizes of tensor-parallel decoding, checked and timed.
#pragma once

#include "harness/core/finding.hpp"
#include "harness/devices/collectives.hpp"

namespace kvgate::harness {

// Rates such as all_reduce_16k_gb_s: the bytes of one rank's result over the time of one call.
// Throws Failure if any rank has a wrong answer.
Facts measure_collectives(Collectives& collectives);

}  // namespace kvgate::harness
