#include "references/quantise.hpp"

#include <algorithm>
#include <cmath>

namespace kvgate::ref {
namespace {

constexpr double least_amax = 1e-4;
// An approximate FP32 inverse, and the product's rounding.
constexpr double division_error = 0x1p-21;

Interval around(double value, double share) {
  return {value - share * std::abs(value), value + share * std::abs(value)};
}

Interval rounded(Format format, const Interval& interval) {
  return {round_to(format, interval.low), round_to(format, interval.high)};
}

}  // namespace

Interval stored_values(Format format, double value, double scale) {
  int exponent = 0;
  const bool exact = std::frexp(scale, &exponent) == 0.5;
  return rounded(format, around(value / scale, exact ? 0 : division_error));
}

Interval group_scales(Format format, std::span<const double> group, bool power_of_two) {
  double amax = least_amax;
  for (const double value : group) amax = std::max(amax, std::abs(value));
  const Interval scales = around(amax / largest(format), division_error);
  return power_of_two ? rounded(Format::ue8m0, scales) : scales;
}

}  // namespace kvgate::ref
