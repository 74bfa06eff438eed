// A block's part of a row. A warp takes it in runs of 32 x 32 scores, of which lane l holds
// those at l, l + 32 and so on, and keeps one bit for each in a mask.
#pragma once

#include "common/portable.hpp"
#include "topk/radix.cuh"

namespace kvgate::kernels::topk {

inline constexpr int kRunLength = kWarpSize * kWarpSize;

// Where one lane's scores of a run stand against the cut.
struct alignas(8) Marks {
  uint32_t chosen;
  uint32_t tied;
};

struct Slice {
  // A warp's runs are consecutive, so that the order of warps is the order of positions.
  __device__ Slice(const auto& team, int row_length) {
    const int share = shares(static_cast<int>(divide_up(row_length, kRunLength)), team.blocks);
    start = min(team.rank * share * kRunLength, row_length);
    length = min(share * kRunLength, row_length - start);
    const int warp_share = shares(share, static_cast<int>(blockDim.x / kWarpSize));
    first_run = warp_index() * warp_share;
    end_run = min(first_run + warp_share, (length + kRunLength - 1) / kRunLength);
  }

  // divide_up for a power of two.
  __device__ static int shares(int count, int takers) {
    return (count + takers - 1) >> (31 - __clz(takers));
  }

  // The place in the slice of this lane's score `bit` of a run.
  __device__ static int place(int run, int bit) {
    return run * kRunLength + bit * kWarpSize + lane_index();
  }

  // Past the end come NaNs. They lose to every real position, even to a NaN, by being later.
  __device__ void load(float (&values)[kWarpSize], const float* scores, int run) const {
    const float* own = scores + place(run, 0);
    if ((run + 1) * kRunLength <= length) {
#pragma unroll
      for (int bit = 0; bit < kWarpSize; ++bit) values[bit] = own[bit * kWarpSize];
      return;
    }
    const int left = length - place(run, 0);
#pragma unroll
    for (int bit = 0; bit < kWarpSize; ++bit) {
      values[bit] = bit * kWarpSize < left ? own[bit * kWarpSize] : NAN;
    }
  }
  __device__ float load(const float* scores, int run, int bit) const {
    return place(run, bit) < length ? scores[place(run, bit)] : NAN;
  }

  int start;
  int length;
  int first_run;  // Of this warp.
  int end_run;
};

// Which values exceed `bound`, which must not be -0. A difference's sign costs half as much as a
// comparison, and a NaN result has no sign.
__device__ inline uint32_t mask_above(const float (&values)[kWarpSize], float bound) {
  uint32_t mask = 0;
#pragma unroll
  for (int bit = kWarpSize - 1; bit >= 0; --bit) {
    mask = __funnelshift_l(__float_as_uint(__fsub_rn(bound, values[bit])), mask, 1);
  }
  return mask;
}

template <class Visit>
__device__ void for_each_bit(uint32_t mask, Visit visit) {
  for (; mask != 0; mask &= mask - 1) visit(__ffs(static_cast<int>(mask)) - 1);
}

// Transposes the warp's 32 x 32 bits, after which lane l has the run's scores 32 l to 32 l + 31.
__device__ inline uint32_t transpose_bits(uint32_t mask) {
  uint32_t low_halves = 0x0000ffff;
#pragma unroll
  for (int width = kWarpSize / 2; width > 0; width /= 2, low_halves ^= low_halves << width) {
    const uint32_t other = __shfl_xor_sync(kAllLanes, mask, width);
    mask = (lane_index() & width) != 0 ? (mask & ~low_halves) | (other >> width & low_halves)
                                       : (mask & low_halves) | (other << width & ~low_halves);
  }
  return mask;
}

}  // namespace kvgate::kernels::topk
