// Conversions to pairs of 16-bit values, where Element is __half or __nv_bfloat16.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

namespace kvgate::kernels::hopper {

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

__device__ inline uint32_t multiply_bf16_pairs(uint32_t a, uint32_t b) {
  uint32_t product;
  asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
  return product;
}

// What e4m3_bits_as_bf16 must be multiplied by: the formats' exponent biases differ by 120.
inline constexpr float kE4m3BitsFactor = 0x1p120f;

// Hopper has no instruction from E4M3 to BF16, but moving the bits is exact, subnormals included.
// Gives bytes 0 and 1 in x and bytes 2 and 3 in y. The two NaN codes become +-480.
__device__ inline uint2 e4m3_bits_as_bf16(uint32_t codes) {
  // Extend each byte's sign over 16 bits; after the shift, one copy of it is in the sign's place.
  uint2 wide;
  asm("prmt.b32 %0, %1, 0, 0x9180;" : "=r"(wide.x) : "r"(codes));
  asm("prmt.b32 %0, %1, 0, 0xb3a2;" : "=r"(wide.y) : "r"(codes));
  constexpr uint32_t kSignAndMagnitude = 0x87f087f0;
  return {wide.x << 4 & kSignAndMagnitude, wide.y << 4 & kSignAndMagnitude};
}

// Four E4M3 values, exactly: one instruction a pair for FP16, and four for BF16.
template <class Element>
__device__ uint2 widen_e4m3(uint32_t codes) {
  if constexpr (std::is_same_v<Element, __half>) {
    uint2 wide;
    asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2;"
        "  cvt.rn.f16x2.e4m3x2 %0, low; cvt.rn.f16x2.e4m3x2 %1, high; }"
        : "=r"(wide.x), "=r"(wide.y)
        : "r"(codes));
    return wide;
  } else {
    constexpr uint32_t kFactorPair = 0x7b807b80;  // kE4m3BitsFactor
    const uint2 bits = e4m3_bits_as_bf16(codes);
    return {multiply_bf16_pairs(bits.x, kFactorPair), multiply_bf16_pairs(bits.y, kFactorPair)};
  }
}

}  // namespace kvgate::kernels::hopper
