// All that a worker runs kernels on.
#pragma once

#include <map>
#include <memory>

#include "harness/devices/device.hpp"
#include "harness/devices/memory/arena.hpp"
#include "harness/launch/host_services.hpp"

namespace kvgate::harness {

struct DeviceContext {
  explicit DeviceContext(const DeviceName& name) : owned_device(open_device(name)) {}

  std::unique_ptr<Device> owned_device;
  Device& device = *owned_device;
  Arena arena{device};
  HostServices services{device, arena};
  std::map<int, std::unique_ptr<Timer>> timers;  // By physical device.

  // Made when it is first needed, since it may load a profiler.
  Timer& timer(int logical) {
    auto& held = timers[logical % device.physical_count()];
    if (!held) {
      device.set_current(logical);
      held = device.make_timer();
    }
    return *held;
  }
};

}  // namespace kvgate::harness
