// The machine that this process runs on.
#pragma once

#include <string>

#include "harness/core/finding.hpp"
#include "harness/core/integers.hpp"

namespace kvgate::harness {

// Both heed the limits of a container or a Slurm job.
int usable_cores();
Index available_memory();

std::string processor_name();
Facts host_facts();

}  // namespace kvgate::harness
