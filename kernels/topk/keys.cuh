// Two integers that are ordered as scores are: a key, which is exact, and a bin, which is coarse.
#pragma once

#include <cmath>
#include <cstdint>

#include "common/portable.hpp"
#include "gpu/warp.cuh"

namespace kvgate::kernels::topk {

inline constexpr int kBins = kWarpSize * kWarpSize;

// Adding zero turns -0 into +0 and every NaN into 0x7fffffff, whose key wraps round to 0.
__device__ inline uint32_t key_of(float score) {
  const int bits = __float_as_int(__fadd_rn(score, 0.0f));
  return (bits ^ (bits >> 31 | 0x80000000u)) + 1;
}

// Two scores for each lane of a warp, taken before the row's length is known. Half are spread over
// its capacity, and half over its first scores, which it has if there is anything to choose.
struct Sample {
  __device__ void load(const float* row, int capacity, int k) {
    const unsigned span = lane_index() < 16 ? min(max(k, 256), capacity) : capacity;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const unsigned place = span / 16 * (lane_index() / 4 % 4 * 4 + 2 * half + 1);
      positions[half] = static_cast<int>(min(place + lane_index() % 4, span - 1));
      scores[half] = row[positions[half]];
    }
  }

  int positions[2];
  float scores[2];
};

// Bins of one width, over the range that a sample suggests. The first and the last also take all
// that lies beyond them. A poor sample costs time and nothing else.
class Bins {
 public:
  // By a whole warp. An outlier counts only if the sample's other half has one too.
  __device__ Bins(const Sample& sample, int length) {
    const auto in_order = [](int bits) { return bits ^ (bits >> 31 & INT32_MAX); };
    int least = INT32_MIN, greatest = INT32_MAX;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const bool counts = sample.positions[half] < length && fabsf(sample.scores[half]) < INFINITY;
      const int rank = in_order(__float_as_int(sample.scores[half]));
      least = max(least, __reduce_min_sync(kAllLanes, counts ? rank : INT32_MAX));
      greatest = min(greatest, __reduce_max_sync(kAllLanes, counts ? rank : INT32_MIN));
    }
    const float low = __int_as_float(in_order(least)), high = __int_as_float(in_order(greatest));

    // The sample spans three eighths of the bins, after the first eighth. Both factors are finite,
    // so that a greater score never has a lower bin.
    const float span = fmaxf(fabsf(high - low), fabsf(low) * 0x1p-16f);
    slope_ = __fdividef(0.375f, fminf(fmaxf(span, 0x1p-100f), 0x1p100f));
    offset_ = fminf(fmaxf(0.125f - fminf(low, high) * slope_, -0x1p30f), 0x1p30f);
  }

  // A code is 1,024 plus the bin, in FP16, so it is this much more than the bin as an integer.
  static constexpr int kFirstCode = 0x6400;

  // The bits of a subnormal number are an integer. NaN is in the first bin.
  __device__ int code_of(float score) const {
    const float fraction = __saturatef(fmaf(score, slope_, offset_));
    return __float_as_int(
        __fmaf_ieee_rn(fraction, __int_as_float(kBins - 1), __int_as_float(kFirstCode)));
  }

 private:
  float slope_;
  float offset_;
};

}  // namespace kvgate::kernels::topk
