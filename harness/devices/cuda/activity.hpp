// What ran on the GPU, from CUPTI's activity records.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "harness/devices/device.hpp"

namespace kvgate::harness::cuda {

struct Activity {
  std::uint64_t start;
  std::uint64_t end;
  DeviceLaunch launch = {};  // A copy or a memset has no name.
};

// False if CUPTI does not load, or has another subscriber.
bool start_recording();

// Waits for the device, then gives all that ran since the last call, by start.
std::vector<Activity> drain_activity();

// As Device::watch. Recording ends with it, unless it had been started before.
std::optional<std::vector<DeviceLaunch>> watch_launches(const Task& work);

}  // namespace kvgate::harness::cuda
