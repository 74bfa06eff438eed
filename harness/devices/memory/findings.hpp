// The words for each kind of bad access.
#pragma once

#include <string>

#include "harness/devices/device.hpp"
#include "harness/devices/memory/guarding.hpp"

namespace kvgate::harness {

struct StrayAccess {
  std::string buffer;
  Index bytes;
  Access access;
  Edge edge;
  Index distance;  // At most this far from the buffer; 0 if it is not known.
};

Finding out_of_bounds(const StrayAccess& stray);
// The trap is one of another device's memory, or of freed memory.
Finding forbidden_access(const Trap& trap);

// "device 1", or "the host".
std::string place_name(int device);

}  // namespace kvgate::harness
