// Division by a number that the host knows. A GPU has no integer divider, and the routine that
// stands in for one takes over a hundred cycles.
#pragma once

#include <bit>
#include <cstdint>

#include "common/portable.hpp"

namespace kvgate::kernels::hopper {

// Exact for every dividend from 0 to INT32_MAX.
class Divisor {
 public:
  explicit Divisor(int positive)
      : value_(positive),
        shift_(31 + std::bit_width(static_cast<uint32_t>(positive - 1))),
        factor_(static_cast<uint32_t>(((std::uint64_t{1} << shift_) + positive - 1) / positive)) {}

  KVGATE_PORTABLE int value() const { return value_; }
  KVGATE_PORTABLE int quotient(int dividend) const {
    return static_cast<int>(std::uint64_t{static_cast<uint32_t>(dividend)} * factor_ >> shift_);
  }
  KVGATE_PORTABLE int remainder(int dividend) const { return dividend - quotient(dividend) * value_; }

 private:
  int value_;
  int shift_;
  uint32_t factor_;
};

}  // namespace kvgate::kernels::hopper
