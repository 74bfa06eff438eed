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

// How a group of values gets its scale: max(max(amax, least_amax) / top, least_scale).
struct ScaleRule {
  double least_amax = 1e-4;
  double least_scale = 0;
  // What the largest magnitude becomes; 0 is the format's largest value. If it is negative, so does
  // the first value of that magnitude, and the scale may have either sign.
  double top = 0;
  bool divides_unrounded = false;  // Values are divided by the scale before that is rounded.
};

// Consecutive values that share a scale.
struct ScaledGroup {
  std::span<const double> given;
  Format values;
  Format scale;  // UE8M0 for an FP32 scale that is a power of two.
  ScaleRule rule;
  double tensor_scale = 1;

  // The scales that it may be given.
  Interval scales() const;
  // What may be stored of one value, once the kernel has chosen that scale.
  Interval stored(double value, double chosen) const;
};

// One value, unless value / scale is all but a tie and the scale is no power of two.
Interval stored_values(Format format, double value, double scale);

}  // namespace kvgate::ref
