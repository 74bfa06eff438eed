#include "harness/devices/memory/findings.hpp"

#include <fmt/core.h>

namespace kvgate::harness {

Finding out_of_bounds(const StrayAccess& stray) {
  const std::string access = stray.access == Access::write ? "write" : "read";
  const std::string side = stray.edge == Edge::end ? "end" : "start";
  const auto where = fmt::format("{} its {}", stray.edge == Edge::end ? "past" : "before", side);
  Finding finding{
      "out_of_bounds_" + access,
      fmt::format("{}, {}", stray.buffer, where),
      fmt::format("out-of-bounds {}: {} ({} bytes), {}{}", access, stray.buffer, stray.bytes,
                  stray.distance > 0 ? fmt::format("up to {} bytes ", stray.distance) : "", where),
      {{"buffer", stray.buffer}, {"buffer_bytes", stray.bytes}, {"side", side}}};
  if (stray.distance > 0) finding.details["distance_bytes"] = stray.distance;
  return finding;
}

Finding forbidden_access(const Trap& trap) {
  if (trap.kind == Trap::Kind::freed) {
    return {"use_after_free",
            trap.buffer,
            fmt::format("use after free: {} ({} bytes)", trap.buffer, trap.bytes),
            {{"buffer", trap.buffer}}};
  }
  return {"wrong_device",
          trap.buffer,
          fmt::format("wrong device: {} is on {}, and was used from {}", trap.buffer,
                      place_name(trap.device), place_name(trap.launching_device)),
          {{"buffer", trap.buffer},
           {"buffer_device", Index{trap.device}},
           {"launching_device", Index{trap.launching_device}}}};
}

std::string place_name(int device) {
  return device == KVGATE_HOST_MEMORY ? "the host" : fmt::format("device {}", device);
}

}  // namespace kvgate::harness
