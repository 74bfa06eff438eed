// How memory is guarded in one run of a check.
#pragma once

#include <optional>
#include <string>

#include "harness/core/integers.hpp"

namespace kvgate::harness {

enum class GuardMode {
  pages,   // Flush against unmapped memory, inputs read-only, other devices' memory revoked.
  canary,  // Room on both sides that holds canaries; inputs compared afterwards. Nothing traps.
  none,    // For timing.
};

// The end of a buffer that touches unmapped memory.
enum class Edge { end, start };

// One of the ways in which one buffer can make a kernel fault.
struct Trap {
  enum class Kind { end, start, other_device, freed };

  std::string buffer;
  Kind kind = Kind::end;
  Index slack = 0;  // Bytes between the buffer and the unmapped memory.
  // For the message that names it.
  Index bytes = 0;
  int device = 0;
  int launching_device = 0;
};

struct Guarding {
  GuardMode mode = GuardMode::pages;
  // With canaries, the one trap that is set all the same. This is how a fault is traced.
  std::optional<Trap> only = {};
};

// The room on each side of a buffer that is guarded by canaries.
constexpr Index canary_room = Index{1} << 20;

}  // namespace kvgate::harness
