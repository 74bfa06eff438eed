#pragma once

#include "harness/devices/device.hpp"

namespace kvgate::harness {

// With no ordinal, logical devices are dealt over every visible GPU.
std::unique_ptr<Device> open_cuda_device(std::optional<int> ordinal);

}  // namespace kvgate::harness
