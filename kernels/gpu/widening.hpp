// FP8 to a 16-bit float by moving bits, for GPUs with no instruction for it. The exponent keeps its
// bias, so every value, subnormals too, comes out too small by one power of two. E4M3's two NaN
// codes become 480 and -480.
#pragma once

#include <cstdint>

#include "kvgate/kernel.h"

namespace kvgate::kernels {

// A code that was extended by its sign is multiplied by `factor`, and then masked.
struct Widening {
  constexpr Widening(kvgate_dtype from, kvgate_dtype to) {
    const int from_exponent = from == KVGATE_E5M2 ? 5 : 4;
    const int to_exponent = to == KVGATE_F16 ? 5 : 8;
    const int shift = 8 + from_exponent - to_exponent;
    factor = 1U << shift;
    mask = (0x8000U | 0x7fU << shift) * 0x10001;
    for (int bias = 1 << (from_exponent - 1); bias < 1 << (to_exponent - 1); ++bias) shortfall *= 2;
  }

  constexpr std::uint32_t operator()(std::uint32_t extended_pair) const {
    return extended_pair * factor & mask;
  }

  std::uint32_t factor;
  std::uint32_t mask;
  float shortfall = 1;
};

static_assert(Widening(KVGATE_E4M3, KVGATE_F16)(0xffb8007e) == 0x9c003f00);
static_assert(Widening(KVGATE_E4M3, KVGATE_BF16).shortfall == 0x1p120f);
static_assert(Widening(KVGATE_E5M2, KVGATE_F16)(0xff81007b) == 0x81007b00);

}  // namespace kvgate::kernels
