#pragma once

#include "kvgate/kernel.hpp"

namespace kvgate::kernels {

// Makes a logical device current for its own lifetime.
class DeviceGuard {
 public:
  DeviceGuard(Host host, int device) : host_(host), previous_(host.current_device()) {
    changed_ = device != previous_;
    if (changed_) host_.set_current_device(device);
  }
  // NOLINTNEXTLINE(bugprone-exception-escape): a device that was current can be current again.
  ~DeviceGuard() {
    if (changed_) host_.set_current_device(previous_);
  }
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;

 private:
  Host host_;
  int previous_;
  bool changed_;
};

}  // namespace kvgate::kernels
