#pragma once

#include "harness/devices/device.hpp"

namespace kvgate::harness::cuda {

// CUPTI where it loads and has no other subscriber; otherwise events, which add a few microseconds.
std::unique_ptr<Timer> make_timer(Index l2_bytes);

}  // namespace kvgate::harness::cuda
