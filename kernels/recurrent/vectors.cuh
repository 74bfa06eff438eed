// Four values at a time, between FP32 and a 16-bit format that only the launch knows.
#pragma once

#include "gpu/warp.cuh"
#include "ptx/sm80/convert.cuh"

namespace kvgate::kernels::recurrent::tuned {

struct alignas(16) Four {
  __device__ float& operator[](int i) { return at[i]; }
  __device__ float operator[](int i) const { return at[i]; }

  float at[4];
};

template <class Element>
__device__ Four widen(uint2 codes) {
  const float2 low = unpack_pair<Element>(codes.x);
  const float2 high = unpack_pair<Element>(codes.y);
  return {low.x, low.y, high.x, high.y};
}
__device__ inline Four widen(bool half, uint2 codes) {
  return half ? widen<__half>(codes) : widen<__nv_bfloat16>(codes);
}

template <class Element>
__device__ uint2 narrow(const Four& values) {
  return {pack_pair<Element>(values[0], values[1]), pack_pair<Element>(values[2], values[3])};
}
__device__ inline uint2 narrow(bool half, const Four& values) {
  return half ? narrow<__half>(values) : narrow<__nv_bfloat16>(values);
}

// Adds up each value over every aligned run of `lanes` lanes. All of them get the sums.
template <int kCount>
__device__ void sum_over_lanes(float (&values)[kCount], int lanes) {
#pragma unroll 1
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
#pragma unroll
    for (float& value : values) value += __shfl_xor_sync(kAllLanes, value, distance);
  }
}

}  // namespace kvgate::kernels::recurrent::tuned
