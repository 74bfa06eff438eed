// Finds the k-th largest key of a row, a digit at a time, from the histograms of a cluster's
// blocks.
#pragma once

#include <cmath>
#include <cstdint>

#include "hopper/common/barrier.cuh"

namespace kvgate::kernels::hopper::topk {

inline constexpr int kMostBlocks = 8;
inline constexpr int kFirstBits = 12;
inline constexpr int kLaterBits = 10;
inline constexpr int kLaterDigits = (32 - kFirstBits) / kLaterBits;

// An integer that is ordered as the scores are. Adding zero turns -0 into +0 and every NaN into
// 0x7fffffff, whose key wraps round to 0.
__device__ inline uint32_t key_of(float score) {
  const int bits = __float_as_int(__fadd_rn(score, 0.0f));
  return (bits ^ (bits >> 31 | 0x80000000u)) + 1;
}

// The score with this key; NaN for a key beyond those of the infinities.
__device__ inline float score_of(uint32_t key) {
  const int ordered = static_cast<int>(key - 1);
  return __int_as_float(ordered ^ (~ordered >> 31 | 0x80000000u));
}

// Counts of one digit's values, and their sums over 32 equal groups.
template <int kBits>
struct alignas(16) Histogram {
  static constexpr int kGroupBins = (1 << kBits) / kWarpSize;

  int bins[1 << kBits];
  int groups[kWarpSize];
};

// The blocks that share a row.
struct Team {
  __device__ void sync() const {
    if (blocks == 1) return __syncthreads();
    sync_cluster_shared();
  }

  int blocks;
  int rank;
};

// What is known of the k-th largest key. Keys with a greater prefix are chosen, and those with the
// same one are tied.
struct Cut {
  uint32_t prefix;
  int tied;
  int wanted;         // Of the tied keys.
  int chosen_before;  // These two count only the blocks of lower rank.
  int tied_before;
};

// The sum of `value` over this lane and the lower ones.
__device__ inline int running_sum(int value) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const int lower = __shfl_up_sync(kAllLanes, value, distance);
    if (lane_index() >= distance) value += lower;
  }
  return value;
}

__device__ inline int total_of(int count) { return count; }
__device__ inline int total_of(int4 counts) { return counts.x + counts.y + counts.z + counts.w; }

// One warp extends the prefix by kBits, given the counts of each way to do so. Returns those bits.
template <int kBits, class Count>
__device__ int extend(Cut& cut, const Team& team, const Count* counts) {
  constexpr int kLast = (1 << kBits) - 1;
  const Count* own = counts + ((kLast - lane_index()) & kLast);
  int count = 0;
  int before = 0;
  if (team.blocks == 1) {
    count = total_of(*own);
  } else {
    // Every load is made, from some block, so that all are in flight together.
#pragma unroll
    for (int rank = 0; rank < kMostBlocks; ++rank) {
      const int part =
          total_of(load_from_block<Count>(shared_address(own), rank & (team.blocks - 1)));
      if (rank < team.blocks) count += part;
      if (rank < team.rank) before += part;
    }
  }

  // Lanes run from the greatest keys down, so the cut is in the first that has enough.
  const int through = running_sum(count);
  const int lane = __ffs(__ballot_sync(kAllLanes, through >= cut.wanted)) - 1;
  cut.prefix = cut.prefix << kBits | (kLast - lane);
  cut.tied = __shfl_sync(kAllLanes, count, lane);
  cut.wanted -= __shfl_sync(kAllLanes, through - count, lane);
  cut.chosen_before += __reduce_add_sync(kAllLanes, lane_index() < lane ? before : 0);
  cut.tied_before = __shfl_sync(kAllLanes, before, lane);
  return kLast - lane;
}

// One warp extends the prefix by a whole digit.
__device__ inline void narrow(Cut& cut, const Team& team, const Histogram<kFirstBits>& histogram) {
  const int* group = histogram.bins + extend<5>(cut, team, histogram.groups) * histogram.kGroupBins;
  const int quad = extend<5>(cut, team, reinterpret_cast<const int4*>(group));
  extend<2>(cut, team, group + 4 * quad);
}
__device__ inline void narrow(Cut& cut, const Team& team, const Histogram<kLaterBits>& histogram) {
  const int group = extend<5>(cut, team, histogram.groups);
  extend<5>(cut, team, histogram.bins + group * histogram.kGroupBins);
}

}  // namespace kvgate::kernels::hopper::topk
