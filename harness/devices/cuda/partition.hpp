// Some of a GPU's multiprocessors, as a green context. It changes nothing outside the process.
#pragma once

#include "harness/devices/device.hpp"

namespace kvgate::harness::cuda {

// The smallest with at least this many, which lasts as long as the process. Nothing if the driver
// or the GPU allows none.
std::optional<Partition> make_partition(int ordinal, int multiprocessors);

}  // namespace kvgate::harness::cuda
