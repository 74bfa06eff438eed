#pragma once

#include <memory>

#include "harness/devices/collectives.hpp"

namespace kvgate::harness::cuda {

// Over the first `ranks` GPUs, or the current one alone. Throws CannotRun without NCCL.
std::unique_ptr<Collectives> make_collectives(int ranks);

}  // namespace kvgate::harness::cuda
