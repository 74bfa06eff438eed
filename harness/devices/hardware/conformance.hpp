// Does a device back end keep the promises that the checks rest on?
#pragma once

#include <string>
#include <vector>

#include "harness/devices/device.hpp"

namespace kvgate::harness {

struct Promise {
  std::string name;
  std::string trusted_for;  // What kvgate can find on a device that keeps it.
  std::string broken;       // How; empty if it is kept.
};

// Each is tried in a process of its own, and four of them end in a fault on purpose. The caller
// must not have opened a device or started a thread. Throws CannotRun.
std::vector<Promise> test_conformance(const DeviceName& name);

}  // namespace kvgate::harness
