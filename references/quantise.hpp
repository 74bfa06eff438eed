// What a kernel may store when it quantises: it may divide by a scale, or multiply by its inverse.
#pragma once

#include <span>

#include "references/formats.hpp"

namespace kvgate::ref {

struct Interval {
  double low;
  double high;

  bool holds(double value) const { return value >= low && value <= high; }
};

// One value, unless value / scale is all but a tie and the scale is no power of two.
Interval stored_values(Format format, double value, double scale);

// The scales that a group of values may be given.
Interval group_scales(Format format, std::span<const double> group, bool power_of_two);

}  // namespace kvgate::ref
