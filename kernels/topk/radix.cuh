// Finds the k-th largest key of a row, a digit at a time, from the histograms of a team of blocks.
#pragma once

#include <cmath>
#include <cstdint>

#include "gpu/warp.cuh"

namespace kvgate::kernels::topk {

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

// The threads that add up a histogram. No block has fewer.
inline constexpr int kScanThreads = 256;

// How many of a block's keys have each value of a digit, the greatest value first. accumulate()
// turns these into running totals, which can be summed over blocks and then searched.
template <int kBits>
struct alignas(16) Histogram {
  static constexpr int kBins = 1 << kBits;

  __device__ void count(uint32_t prefix) { atomicAdd(&bins[~prefix % kBins], 1); }

  int bins[kBins];
  int line_totals[kWarpSize];
  int milestones[kWarpSize];  // The running totals at the ends of 32 equal groups of bins.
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

// By the whole block. Each of its first warps adds up a few lines of bins, four bins a lane.
template <int kBits>
__device__ void accumulate(Histogram<kBits>& histogram) {
  constexpr int kLines = histogram.kBins / kScanThreads / 4;
  constexpr int kGroupLanes = histogram.kBins / kWarpSize / 4;
  const bool scans = threadIdx.x < kScanThreads;
  const int first_line = warp_index() * kLines;
  int4* own = reinterpret_cast<int4*>(histogram.bins) + first_line * kWarpSize + lane_index();
  int4 quads[kLines];
  if (scans) {
#pragma unroll
    for (int i = 0; i < kLines; ++i) quads[i] = own[i * kWarpSize];
#pragma unroll
    for (int4& bins : quads) {
      const int through = running_sum(bins.x + bins.y + bins.z + bins.w);
      bins = {through - bins.w - bins.z - bins.y, through - bins.w - bins.z, through - bins.w,
              through};
    }
#pragma unroll
    for (int i = 0; i < kLines; ++i) {
      if (lane_index() == kWarpSize - 1) histogram.line_totals[first_line + i] = quads[i].w;
    }
  }
  __syncthreads();
  if (!scans) return;

  int before = __reduce_add_sync(
      kAllLanes, lane_index() < first_line ? histogram.line_totals[lane_index()] : 0);
#pragma unroll
  for (int i = 0; i < kLines; ++i) {
    const int4 bins = quads[i];
    own[i * kWarpSize] = {before + bins.x, before + bins.y, before + bins.z, before + bins.w};
    const unsigned quad = (first_line + i) * kWarpSize + lane_index();
    if (quad % kGroupLanes == kGroupLanes - 1)
      histogram.milestones[quad / kGroupLanes] = before + bins.w;
    before += __shfl_sync(kAllLanes, bins.w, kWarpSize - 1);
  }
}

// A running total over the team, and over its blocks of lower rank.
struct Totals {
  __device__ Totals of_lane(int lane) const {
    return {__shfl_sync(kAllLanes, all, lane), __shfl_sync(kAllLanes, before, lane)};
  }

  int all = 0;
  int before = 0;
};

// One warp's search for the first bin whose running total reaches `wanted`.
struct Search {
  // Each lane gives the total at the end of one of the next spans of bins.
  template <class Team>
  __device__ void step(const Team& team, const int* own, int span) {
    Totals totals;
    if (team.blocks == 1) {
      totals.all = *own;
    } else {
      // Every load is made, from some block, so that all are in flight together.
#pragma unroll
      for (int rank = 0; rank < Team::kMostBlocks; ++rank) {
        const int part = team.load(own, rank & (team.blocks - 1));
        if (rank < team.blocks) totals.all += part;
        if (rank < team.rank) totals.before += part;
      }
    }
    const int lane = __popc(__ballot_sync(kAllLanes, totals.all < wanted));
    bin += lane * span;
    through = totals.of_lane(lane);
    const Totals lower = totals.of_lane(lane - 1);
    if (lane > 0) above = lower;
  }

  int wanted;
  int bin = 0;
  Totals above;    // Up to the bin.
  Totals through;  // And with it.
};

// One warp extends the prefix by a digit, once the whole team has accumulated its histograms.
template <class Team, int kBits>
__device__ Cut narrow(const Cut& cut, const Team& team, const Histogram<kBits>& histogram) {
  constexpr int kSpan = histogram.kBins / kWarpSize / kWarpSize;
  Search search{cut.wanted};
  search.step(team, histogram.milestones + lane_index(), kSpan * kWarpSize);
  search.step(team, histogram.bins + search.bin + lane_index() * kSpan + kSpan - 1, kSpan);
  if constexpr (kSpan > 1)
    search.step(team, histogram.bins + search.bin + min(lane_index(), kSpan - 1), 1);
  return {.prefix = cut.prefix << kBits | (histogram.kBins - 1 - search.bin),
          .tied = search.through.all - search.above.all,
          .wanted = cut.wanted - search.above.all,
          .chosen_before = cut.chosen_before + search.above.before,
          .tied_before = search.through.before - search.above.before};
}

}  // namespace kvgate::kernels::topk
