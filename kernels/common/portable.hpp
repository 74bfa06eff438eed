// What lets one function serve the host and the device.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define KVGATE_PORTABLE __host__ __device__ __forceinline__
#else
#define KVGATE_PORTABLE __attribute__((always_inline)) inline
#endif

namespace kvgate::kernels {

using std::int32_t;
using std::int64_t;
using std::uint16_t;
using std::uint32_t;
using std::uint8_t;

KVGATE_PORTABLE constexpr int64_t divide_up(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
KVGATE_PORTABLE constexpr T smaller(T a, T b) {
  return b < a ? b : a;
}

template <class T>
KVGATE_PORTABLE constexpr T larger(T a, T b) {
  return a < b ? b : a;
}

}  // namespace kvgate::kernels
