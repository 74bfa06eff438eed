// Two integers that are ordered as scores are: a key, which is exact, and a bin, which is coarse.
#pragma once

#include <cmath>
#include <cstdint>

#include "gpu/warp.cuh"

namespace kvgate::kernels::topk {

inline constexpr int kBins = kWarpSize * kWarpSize;

// Adding zero turns -0 into +0 and every NaN into 0x7fffffff, whose key wraps round to 0.
__device__ inline uint32_t key_of(float score) {
  const int bits = __float_as_int(__fadd_rn(score, 0.0f));
  return (bits ^ (bits >> 31 | 0x80000000u)) + 1;
}

// The score with this key; NaN for a key beyond those of the infinities.
__device__ inline float score_of(uint32_t key) {
  const int ordered = static_cast<int>(key - 1);
  return __int_as_float(ordered ^ (~ordered >> 31 | 0x80000000u));
}

// Bins of one width, over the range that a sample of the row suggests. The first and the last also
// take all that lies beyond them. A poor sample costs time and nothing else.
class Bins {
 public:
  // Two scores for each lane, from eight places in the row.
  static __device__ float2 sample(const float* row, int length) {
    const auto at = [&](int half) {
      const int eighth = lane_index() / 8 * 2 + half;
      return row[min((length / 16 * (2 * eighth + 1) & -8) + lane_index() % 8, length - 1)];
    };
    return {at(0), at(1)};
  }

  // By a whole warp. An outlier counts only if the sample's other half has one too.
  __device__ explicit Bins(float2 sample) {
    const auto least = [](float score) {
      return __reduce_min_sync(kAllLanes, fabsf(score) < INFINITY ? key_of(score) : ~0U);
    };
    const auto greatest = [](float score) {
      return __reduce_max_sync(kAllLanes, fabsf(score) < INFINITY ? key_of(score) : 0U);
    };
    const float low = score_of(max(least(sample.x), least(sample.y)));
    const float high = score_of(min(greatest(sample.x), greatest(sample.y)));

    // The sample spans three eighths of the bins, after the first eighth. Both factors are finite,
    // so that a greater score never has a lower bin.
    const float span = fmaxf(fabsf(high - low), fabsf(low) * 0x1p-16f);
    slope_ = __fdividef(0.375f, fminf(fmaxf(span, 0x1p-100f), 0x1p100f));
    offset_ = fminf(fmaxf(0.125f - fminf(low, high) * slope_, -0x1p30f), 0x1p30f);
  }

  // In the low 16 bits. NaN is in the first.
  __device__ uint32_t of(float score) const {
    return __float_as_uint(fmaf(__saturatef(fmaf(score, slope_, offset_)), kBins - 1, 0x1p23f));
  }

 private:
  float slope_;
  float offset_;
};

}  // namespace kvgate::kernels::topk
