#pragma once

#include <optional>

#include "kvgate/kernel.hpp"

namespace emulator {

// Launches are queued on the streams of the cpu device.
extern std::optional<kvgate::Host> host;

}  // namespace emulator
