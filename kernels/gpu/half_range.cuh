// Moves BF16 values into FP16's range, by the power of two that puts the largest just under FP16's.
// Values down to 2^-31 of that one then convert exactly.
#pragma once

#include <cstdint>

#include "ptx/sm80/convert.cuh"

namespace kvgate::kernels {

class HalfRange {
 public:
  HalfRange() = default;
  // From the largest exponent() of several.
  __device__ explicit HalfRange(uint32_t exponent) : largest_(exponent << 7) {}

  // Two pairs of BF16. Infinities and NaNs stay what they are, and cost the others no range.
  __device__ void cover(uint32_t first, uint32_t second) {
    largest_ = __vimax3_u16x2(largest_, ceilings(first), ceilings(second));
  }
  __device__ uint32_t exponent() const { return max(largest_ >> 16, largest_ & 0xffff) >> 7; }

  __device__ uint32_t fit(uint32_t pair) const {
    return pack_pair<__half>(__uint_as_float(pair << 16) * up(),
                             __uint_as_float(pair & 0xffff0000) * up());
  }
  __device__ float up() const { return __int_as_float((kBias + shift()) << 23); }
  __device__ float undo() const { return __int_as_float((kBias - shift()) << 23); }

 private:
  static constexpr int kBias = 127;
  static constexpr int kTopExponent = 15;

  // Each exponent plus one, which takes that of infinity to 0.
  static __device__ uint32_t ceilings(uint32_t pair) {
    constexpr uint32_t kExponents = 0x7f807f80;
    return ((pair & kExponents) + 0x00800080) & kExponents;
  }
  __device__ int shift() const {
    return min(kTopExponent + kBias - static_cast<int>(exponent()), 64);
  }

  uint32_t largest_ = 0;
};

}  // namespace kvgate::kernels
