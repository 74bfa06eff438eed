// Exponentials. Every softmax here works in base 2.
#pragma once

#include <numbers>

namespace kvgate::kernels {

inline constexpr float kLog2e = std::numbers::log2e_v<float>;
inline constexpr float kLn2 = std::numbers::ln2_v<float>;

// 2^x in one instruction. Results below 2^-126 become zero.
__device__ inline float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

}  // namespace kvgate::kernels
