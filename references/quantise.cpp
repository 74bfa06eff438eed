#include "references/quantise.hpp"

#include <algorithm>
#include <cmath>

namespace kvgate::ref {
namespace {

// An approximate FP32 inverse, and the product's rounding.
constexpr double division_error = 0x1p-21;

Interval around(double value, double share) {
  return {value - share * std::abs(value), value + share * std::abs(value)};
}

Interval rounded(Format format, const Interval& interval) {
  return {round_to(format, interval.low), round_to(format, interval.high)};
}

// Before any rounding.
double exact_scale(const ScaledGroup& group) {
  const ScaleRule& rule = group.rule;
  const double peak = std::ranges::max(group.given, {}, [](double x) { return std::abs(x); });
  if (rule.top < 0) return peak / rule.top;
  const double top = rule.top > 0 ? rule.top : largest(group.values);
  return std::max(std::max(std::abs(peak), rule.least_amax) / (top * group.tensor_scale),
                  rule.least_scale);
}

}  // namespace

Interval stored_values(Format format, double value, double scale) {
  int exponent = 0;
  const bool exact = std::frexp(scale, &exponent) == 0.5;
  return rounded(format, around(value / scale, exact ? 0 : division_error));
}

Interval ScaledGroup::scales() const {
  const Interval exact = around(exact_scale(*this), division_error);
  return scale == Format::fp32 ? exact : rounded(scale, exact);
}

Interval ScaledGroup::stored(double value, double chosen) const {
  const double divisor = rule.divides_unrounded ? exact_scale(*this) : chosen * tensor_scale;
  if (divisor == 0) return {0, 0};
  // The kernel's own divisor is not seen, and int4 adds its offset in FP32 before it rounds.
  if (rule.divides_unrounded) return rounded(values, around(value / divisor, 4 * division_error));
  return stored_values(values, value, divisor);
}

}  // namespace kvgate::ref
