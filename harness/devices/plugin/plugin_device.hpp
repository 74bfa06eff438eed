// A device whose back end is somebody's shared object: see kvgate/device.h.
#pragma once

#include <memory>
#include <string>

#include "harness/devices/device.hpp"

namespace kvgate::harness {

// In place of a path: the plug-in that comes with kvgate.
inline constexpr const char* hip_plugin = "hip";

// Loads the plug-in, but opens no device. Throws BadInput.
kvgate_device_type plugin_device_type(const std::string& path);

std::unique_ptr<Device> open_plugin_device(const std::string& path, int ordinal);

}  // namespace kvgate::harness
