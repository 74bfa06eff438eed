// The basic blocks that a kernel enters, if it was built with -fsanitize-coverage=trace-pc.
#pragma once

#include "harness/devices/device.hpp"

namespace kvgate::harness {

// As Device::watch: one launch, named by a hash of the blocks.
std::optional<std::vector<DeviceLaunch>> watch_blocks(const Task& work);

}  // namespace kvgate::harness
