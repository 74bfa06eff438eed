// Division by a number that the host knows. A GPU has no integer divider, and the routine that
// stands in for one takes over a hundred cycles.
#pragma once

#include <bit>
#include <cstdint>

#include "common/portable.hpp"

namespace kvgate::kernels::inline split {

// Exact for every dividend from 0 to INT32_MAX.
class Divisor {
 public:
  constexpr explicit Divisor(int positive)
      : value_(positive),
        shift_(31 + std::bit_width(static_cast<uint32_t>(positive - 1))),
        factor_(static_cast<uint32_t>(((std::uint64_t{1} << shift_) + positive - 1) / positive)) {}

  KVGATE_PORTABLE constexpr int value() const { return value_; }
  KVGATE_PORTABLE constexpr int quotient(int dividend) const {
    return static_cast<int>(std::uint64_t{static_cast<uint32_t>(dividend)} * factor_ >> shift_);
  }
  KVGATE_PORTABLE constexpr int remainder(int dividend) const {
    return dividend - quotient(dividend) * value_;
  }

 private:
  int value_;
  int shift_;
  uint32_t factor_;
};

// The factor's rounding matters most just below the last multiple of the divisor.
constexpr bool divides_exactly(int positive) {
  const int last = INT32_MAX / positive * positive;
  const Divisor divisor(positive);
  return divisor.quotient(last) == last / positive && divisor.remainder(last - 1) == positive - 1;
}
static_assert(divides_exactly(1) && divides_exactly(7) && divides_exactly(48) &&
              divides_exactly(256) && divides_exactly(65537) && divides_exactly(INT32_MAX));

}  // namespace kvgate::kernels::inline split
