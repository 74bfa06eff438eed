// Conversions and products of pairs that sm_80 lacks.
#pragma once

#include <concepts>

#include "ptx/sm80/convert.cuh"

namespace kvgate::kernels {

template <class Element>
__device__ uint32_t multiply_pairs(uint32_t a, uint32_t b) {
  uint32_t product;
  if constexpr (std::is_same_v<Element, __half>) {
    asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
  } else {
    asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
  }
  return product;
}

// A pair that has one half of this one in both places. A product takes it at no cost.
__device__ inline uint32_t twice(uint32_t pair, bool upper) {
  uint32_t both;
  if (upper) {
    asm("{ .reg .b16 low, high; mov.b32 {low, high}, %1; mov.b32 %0, {high, high}; }"
        : "=r"(both)
        : "r"(pair));
  } else {
    asm("{ .reg .b16 low, high; mov.b32 {low, high}, %1; mov.b32 %0, {low, low}; }"
        : "=r"(both)
        : "r"(pair));
  }
  return both;
}

// Four E4M3 values as FP16, exactly: bytes 0 and 1 in x, and bytes 2 and 3 in y.
template <std::same_as<__half> Element>
__device__ uint2 widen_e4m3(uint32_t codes) {
  uint2 wide;
  asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2;"
      "  cvt.rn.f16x2.e4m3x2 %0, low; cvt.rn.f16x2.e4m3x2 %1, high; }"
      : "=r"(wide.x), "=r"(wide.y)
      : "r"(codes));
  return wide;
}

}  // namespace kvgate::kernels
