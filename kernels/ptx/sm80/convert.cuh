// Conversions to and from pairs of 16-bit values, where Element is __half or __nv_bfloat16.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

namespace kvgate::kernels {

template <class Element>
__device__ uint32_t pack_pair(float low, float high) {
  uint32_t pair;
  if constexpr (std::is_same_v<Element, __half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

template <class Element>
__device__ float2 unpack_pair(uint32_t pair) {
  if constexpr (std::is_same_v<Element, __half>) {
    return {__half2float(__ushort_as_half(pair & 0xffff)),
            __half2float(__ushort_as_half(pair >> 16))};
  } else {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
  }
}

// Bytes kLow and kHigh, each extended by its sign to 16 bits.
template <int kLow, int kHigh>
__device__ uint32_t extend_bytes(uint32_t bytes) {
  constexpr int kSelector = (kLow * 0x11 + 0x80) | (kHigh * 0x11 + 0x80) << 8;
  uint32_t pair;
  asm("prmt.b32 %0, %1, 0, %2;" : "=r"(pair) : "r"(bytes), "n"(kSelector));
  return pair;
}

// sm_80 has no plain product of BF16, and adding -0 changes nothing.
__device__ inline uint32_t multiply_bf16_pairs(uint32_t a, uint32_t b) {
  uint32_t product;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(product) : "r"(a), "r"(b), "r"(0x80008000));
  return product;
}

// With kSaturates, each result is clamped to [0, 1].
template <bool kSaturates>
__device__ uint32_t multiply_add_half_pairs(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t result;
  if constexpr (kSaturates) {
    asm("fma.rn.sat.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  } else {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  }
  return result;
}

}  // namespace kvgate::kernels
