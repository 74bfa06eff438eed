// Memory that is shared with other processes or with the host. Each function gives null where the
// system does not allow it.
#pragma once

#include "harness/devices/device.hpp"

namespace kvgate::harness::cuda {

// Both are for the current GPU.
SharedMemory allocate_shared(Index bytes);
std::shared_ptr<std::byte> open_shared(const std::string& handle);

std::shared_ptr<void> pin(std::byte* host, Index bytes);

}  // namespace kvgate::harness::cuda
