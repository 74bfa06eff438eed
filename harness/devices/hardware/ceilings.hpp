// The best rates that a device reaches on plain work.
#pragma once

#include "harness/devices/device.hpp"

namespace kvgate::harness {

// read_gb_s, sustained_read_gb_s and from_host_gb_s; also bf16_tflop_s and fp8_tflop_s where the
// device has them.
Facts measure_ceilings(Device& device);

// from_host_gb_s and to_host_gb_s. Throws Failure if what comes back is not what was sent.
Facts measure_host_link(Device& device);

// GB/s of a copy from one logical device to another. Throws Failure if the copy is wrong.
double measure_link(Device& device, int from, int to);

}  // namespace kvgate::harness
