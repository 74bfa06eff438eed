// CUDA's vector types and intrinsic functions.
#pragma once

#include <math.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "common/numbers.hpp"
#include "threads.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names.
namespace emulator {

template <class T>
struct alignas(8) Vector2 {
  T x, y;
};
template <class T>
struct alignas(16) Vector4 {
  T x, y, z, w;
};

inline unsigned lane() { return here.thread.x % 32; }

}  // namespace emulator

using int2 = emulator::Vector2<int>;
using uint2 = emulator::Vector2<unsigned>;
using float2 = emulator::Vector2<float>;
using int4 = emulator::Vector4<int>;
using uint4 = emulator::Vector4<unsigned>;
using float4 = emulator::Vector4<float>;

struct __half {
  using Format = kvgate::kernels::Fp16;
  std::uint16_t bits;
};
struct __nv_bfloat16 {
  using Format = kvgate::kernels::Bf16;
  std::uint16_t bits;
};

inline constexpr const emulator::Extent& threadIdx = emulator::here.thread;
inline constexpr const emulator::Extent& blockIdx = emulator::here.block;
inline constexpr const emulator::Extent& blockDim = emulator::here.threads;
inline constexpr const emulator::Extent& gridDim = emulator::here.blocks;

template <class A, class B>
constexpr auto min(A a, B b) {
  return std::min<std::common_type_t<A, B>>(a, b);
}
template <class A, class B>
constexpr auto max(A a, B b) {
  return std::max<std::common_type_t<A, B>>(a, b);
}

inline __nv_bfloat16 __float2bfloat16(float value) {
  return {__nv_bfloat16::Format::encode(value)};
}
inline int __float_as_int(float value) { return std::bit_cast<int>(value); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline float __int_as_float(int bits) { return std::bit_cast<float>(bits); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }

// A GPU's arithmetic gives only one NaN.
inline float __fadd_rn(float a, float b) {
  return isnan(a + b) ? __int_as_float(INT32_MAX) : a + b;
}
inline float __fsub_rn(float a, float b) { return __fadd_rn(a, -b); }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline float __fmaf_ieee_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
#define __log2f log2f

inline int __popc(unsigned bits) { return std::popcount(bits); }
inline int __clz(int bits) { return std::countl_zero(static_cast<unsigned>(bits)); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return (std::uint64_t{high} << 32 | low) << shift % 32 >> 32;
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const std::uint64_t bytes = std::uint64_t{high} << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}
inline unsigned __vimax3_u16x2(unsigned a, unsigned b, unsigned c) {
  return std::max({a >> 16, b >> 16, c >> 16}) << 16 |
         std::max({a & 0xffff, b & 0xffff, c & 0xffff});
}

template <class T>
T __ldg(const T* from) {
  return *from;
}
template <class T>
T __ldca(const T* from) {
  return *from;
}
template <class T>
T __ldcg(const T* from) {
  return *from;
}

template <class T>
void __stwb(T* to, T value) {
  *to = value;
}

// Only one thread runs at a time.
template <class T>
T atomicAdd(T* to, std::type_identity_t<T> value) {
  return std::exchange(*to, *to + value);
}
inline unsigned atomicOr(unsigned* to, unsigned bits) { return std::exchange(*to, *to | bits); }
template <class T>
T atomicMax(T* to, std::type_identity_t<T> value) {
  return std::exchange(*to, std::max(*to, value));
}
template <class T>
T atomicMin(T* to, std::type_identity_t<T> value) {
  return std::exchange(*to, std::min(*to, value));
}

inline void __syncthreads() { emulator::barrier(0, 0); }
inline int __syncthreads_or(int vote) { return emulator::barrier(0, 0, vote != 0); }

// The kernels give every one of these the whole warp.
inline void __syncwarp() { [[maybe_unused]] const emulator::Lanes lanes("syncwarp", 0); }
template <class T>
T __shfl_sync(unsigned /*lanes*/, T value, int lane) {
  return emulator::Lanes("shfl", value)[lane];
}
template <class T>
T __shfl_xor_sync(unsigned lanes, T value, int distance) {
  return __shfl_sync(lanes, value, emulator::lane() ^ distance);
}
template <class T>
T __shfl_up_sync(unsigned lanes, T value, unsigned distance) {
  return __shfl_sync(lanes, value, emulator::lane() - (emulator::lane() < distance ? 0 : distance));
}
inline unsigned __ballot_sync(unsigned /*lanes*/, bool vote) {
  const emulator::Lanes votes("ballot", vote);
  unsigned ballot = 0;
  for (unsigned lane = 0; lane < 32; ++lane) ballot |= unsigned{votes[lane]} << lane;
  return ballot;
}
inline bool __any_sync(unsigned lanes, bool vote) { return __ballot_sync(lanes, vote) != 0; }
inline int __reduce_add_sync(unsigned /*lanes*/, int value) {
  const emulator::Lanes values("reduce", value);
  int sum = 0;
  for (unsigned lane = 0; lane < 32; ++lane) sum += values[lane];
  return sum;
}
template <class T>
T __reduce_max_sync(unsigned /*lanes*/, T value) {
  const emulator::Lanes values("reduce", value);
  for (unsigned lane = 0; lane < 32; ++lane) value = std::max(value, values[lane]);
  return value;
}
template <class T>
T __reduce_min_sync(unsigned lanes, T value) {
  return ~__reduce_max_sync(lanes, ~value);
}
// NOLINTEND(bugprone-reserved-identifier)
