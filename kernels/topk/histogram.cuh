// Finds the bin of a row's k-th largest score, from the histograms of a team of blocks.
#pragma once

#include "topk/keys.cuh"

namespace kvgate::kernels::topk {

struct alignas(16) Histogram {
  __device__ void count(int bin) { atomicAdd(&bins[bin], 1); }

  // By the whole block, once it has counted.
  __device__ void add_up_groups() {
    for (unsigned bin = threadIdx.x; bin < kBins; bin += blockDim.x) {
      const int total = __reduce_add_sync(kAllLanes, bins[bin]);
      if (lane_index() == 0) groups[bin / kWarpSize] = total;
    }
  }

  int bins[kBins];
  int groups[kWarpSize];  // Of neighbouring bins.
};

// What is known of the k-th largest score. Those in a higher bin are chosen, and those in the same
// one are tied.
struct Cut {
  int bin;
  int tied;
  int wanted;         // Of the tied.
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

// The sum of a shared count over the team, and over its blocks of lower rank.
struct Totals {
  template <class Team>
  __device__ Totals(const Team& team, const int* own) {
    if (team.blocks == 1) {
      all = *own;
      return;
    }
    // Every load is made, from some block, so that all are in flight together.
#pragma unroll
    for (int rank = 0; rank < Team::kMostBlocks; ++rank) {
      const int part = team.load(own, rank & (team.blocks - 1));
      if (rank < team.blocks) all += part;
      if (rank < team.rank) before += part;
    }
  }

  int all = 0;
  int before = 0;
};

// One warp narrows the cut to one of a warp's worth of counts.
template <class Team>
__device__ Cut narrow_among(const Cut& cut, const Team& team, const int* counts) {
  const Totals own(team, counts + (kWarpSize - 1 - lane_index()));
  const bool chosen = running_sum(own.all) < cut.wanted;
  const int lane = __popc(__ballot_sync(kAllLanes, chosen));
  return {
      .bin = kWarpSize - 1 - lane,
      .tied = __shfl_sync(kAllLanes, own.all, lane),
      .wanted = cut.wanted - __reduce_add_sync(kAllLanes, chosen ? own.all : 0),
      .chosen_before = cut.chosen_before + __reduce_add_sync(kAllLanes, chosen ? own.before : 0),
      .tied_before = __shfl_sync(kAllLanes, own.before, lane)};
}

// The same for a histogram of the tied, which the whole team has shared.
template <class Team>
__device__ Cut narrow(const Cut& cut, const Team& team, const Histogram& histogram) {
  const Cut group = narrow_among(cut, team, histogram.groups);
  Cut narrowed = narrow_among(group, team, histogram.bins + group.bin * kWarpSize);
  narrowed.bin += group.bin * kWarpSize;
  return narrowed;
}

}  // namespace kvgate::kernels::topk
