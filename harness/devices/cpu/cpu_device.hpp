#pragma once

#include "harness/devices/device.hpp"

namespace kvgate::harness {

std::unique_ptr<Device> open_cpu_device();

}  // namespace kvgate::harness
