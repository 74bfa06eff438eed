// All that a worker runs kernels on.
#pragma once

#include <memory>

#include "harness/devices/device.hpp"
#include "harness/kernels/host_services.hpp"
#include "harness/memory/arena.hpp"

namespace kvgate::harness {

struct Rig {
  explicit Rig(const DeviceName& name) : owned_device(open_device(name)) {}

  std::unique_ptr<Device> owned_device;
  Device& device = *owned_device;
  Arena arena{device};
  HostServices services{device, arena};
};

}  // namespace kvgate::harness
