// The values along a numeric axis that stand for all of it: in each octave, one of each kind.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <vector>

#include "harness/cases/axis.hpp"

namespace kvgate::harness {

// Kernels choose paths by thresholds, and by which powers of two divide a size.
struct Rung {
  enum class Kind {
    power,  // Of two.
    odd,    // Beside a power of two, or prime.
    even,   // No multiple of 8.
    round   // A multiple of 8.
  };

  int octave;  // Its values are above half of 2^octave steps of the axis, and at most all of that.
  Kind kind;

  auto operator<=>(const Rung&) const = default;
};

// Of a value above 0.
Rung rung_of(const Axis::Integers& range, Index value);

// From the lowest up. High octaves have only some of the kinds, which take turns.
std::vector<Rung> rungs_of(const Axis::Integers& range, std::uint64_t seed);

// Nothing if the range has no value of that rung.
std::optional<Index> draw_value(const Axis::Integers& range, const Rung& rung, std::uint64_t seed);

}  // namespace kvgate::harness
