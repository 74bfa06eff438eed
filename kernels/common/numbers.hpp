// Conversions between FP32 and the stored formats, in integer arithmetic without branches, so that
// a compiler can vectorise them and every device gives the same bits.
#pragma once

#include <cmath>
#include <cstring>

#include "common/portable.hpp"
#include "kvgate/kernel.h"

namespace kvgate::kernels {

KVGATE_PORTABLE float from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

KVGATE_PORTABLE uint32_t to_bits(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

inline constexpr uint32_t infinity_bits = 0x7f800000;
inline constexpr uint32_t nan_bits = 0x7fc00000;
inline constexpr uint32_t magnitude_mask = 0x7fffffff;

// Drops the lowest bits, rounding to nearest even.
KVGATE_PORTABLE uint32_t round_off(uint32_t bits, int dropped) {
  return (bits + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

// A mask in place of ?:, which compilers refuse to vectorise around float arithmetic.
KVGATE_PORTABLE uint32_t choose(bool condition, uint32_t yes, uint32_t no) {
  const uint32_t mask = 0u - condition;
  return (yes & mask) | (no & ~mask);
}

struct Bf16 {
  using Code = uint16_t;
  static KVGATE_PORTABLE float decode(uint32_t code) { return from_bits(code << 16); }
  static KVGATE_PORTABLE Code encode(float value) {
    return value != value ? nan_bits >> 16 : round_off(to_bits(value), 16);
  }
};

// Which codes are no finite number: the top exponent, the top magnitude, or that of -0.
enum class Specials { ieee, top_nan, negative_zero_nan };

template <class Storage, int mantissa, int bias, Specials specials>
struct SmallFloat {
  using Code = Storage;
  static constexpr int width = 8 * sizeof(Code);
  static constexpr uint32_t sign = 1u << (width - 1);
  static constexpr uint32_t largest = specials == Specials::ieee      ? sign - (1u << mantissa) - 1
                                      : specials == Specials::top_nan ? sign - 2
                                                                      : sign - 1;
  static constexpr uint32_t nan = specials == Specials::negative_zero_nan ? sign : sign - 1;
  static constexpr uint32_t rebias = (127u - bias) << 23;
  static constexpr float subnormal_step = 1.0f / (1 << (bias + mantissa - 1));

  static KVGATE_PORTABLE float decode(uint32_t code) {
    const uint32_t magnitude = code & (sign - 1);
    const uint32_t subnormal = to_bits(static_cast<int>(magnitude) * subnormal_step);
    uint32_t bits =
        choose(magnitude >> mantissa == 0, subnormal, (magnitude << (23 - mantissa)) + rebias);
    if constexpr (specials == Specials::ieee) {
      bits |= choose(magnitude > largest, infinity_bits, 0);
    } else {
      bits = choose(magnitude > largest || code == nan, nan_bits, bits);
    }
    return from_bits(bits | (code & sign) << (32 - width));
  }

  // FP8 saturates, as caches are quantised; FP16 overflows to infinity.
  static KVGATE_PORTABLE Code encode(float value) {
    if (value != value) return nan;
    const uint32_t bits = to_bits(value) & magnitude_mask;
    uint32_t magnitude = bits < rebias + (1u << 23)
                             ? static_cast<uint32_t>(rintf(from_bits(bits) / subnormal_step))
                             : round_off(bits - rebias, 23 - mantissa);
    if (magnitude > largest) magnitude = width == 8 ? largest : largest + 1;
    if (specials == Specials::negative_zero_nan && magnitude == 0) return 0;
    return magnitude | (to_bits(value) >> (32 - width) & sign);
  }
};

using Fp16 = SmallFloat<uint16_t, 10, 15, Specials::ieee>;
using E5m2 = SmallFloat<uint8_t, 2, 15, Specials::ieee>;
using E4m3 = SmallFloat<uint8_t, 3, 7, Specials::top_nan>;
using E4m3Fnuz = SmallFloat<uint8_t, 3, 8, Specials::negative_zero_nan>;

// Calls `body` with the format of a 16-bit or 8-bit float dtype.
template <class Body>
KVGATE_PORTABLE auto with_format(kvgate_dtype dtype, const Body& body) {
  switch (dtype) {
    case KVGATE_BF16:
      return body(Bf16{});
    case KVGATE_F16:
      return body(Fp16{});
    case KVGATE_E5M2:
      return body(E5m2{});
    case KVGATE_E4M3_FNUZ:
      return body(E4m3Fnuz{});
    default:
      return body(E4m3{});
  }
}

KVGATE_PORTABLE int float_bytes(kvgate_dtype dtype) {
  if (dtype == KVGATE_F32) return 4;
  return dtype == KVGATE_BF16 || dtype == KVGATE_F16 ? 2 : 1;
}

KVGATE_PORTABLE const uint8_t* element(const void* data, kvgate_dtype dtype, int64_t index) {
  return static_cast<const uint8_t*>(data) + index * float_bytes(dtype);
}

KVGATE_PORTABLE float load(const void* data, kvgate_dtype dtype, int64_t index) {
  if (dtype == KVGATE_F32) return static_cast<const float*>(data)[index];
  return with_format(dtype, [&](auto format) {
    return format.decode(static_cast<const typename decltype(format)::Code*>(data)[index]);
  });
}

KVGATE_PORTABLE void store(void* data, kvgate_dtype dtype, int64_t index, float value) {
  if (dtype == KVGATE_F32) {
    static_cast<float*>(data)[index] = value;
    return;
  }
  with_format(dtype, [&](auto format) {
    static_cast<typename decltype(format)::Code*>(data)[index] = format.encode(value);
  });
}

}  // namespace kvgate::kernels
