// Finds the bin of a row's k-th largest score, from the histograms of a team of blocks.
#pragma once

#include "topk/keys.cuh"

namespace kvgate::kernels::topk {

// So many threads have four bins each, and no block has fewer.
inline constexpr int kLeastThreads = kBins / 4;

// What is known of the k-th largest score. Those in a higher bin are chosen, and those in the same
// one are tied.
struct alignas(16) Cut {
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

// All of it starts as zero.
struct alignas(16) Histogram {
  __device__ void count(int bin) { atomicAdd(&bins[bin], 1); }

  // By the whole block, once it has counted and met. `cut` is that of the scores that were counted,
  // and `mailbox` is in shared memory.
  template <class Team>
  __device__ Cut narrow(const Cut& cut, Team& team, Cut& mailbox) {
    // The first thread has the highest bins.
    const int warp = team.warp, first = kBins - 4 - 4 * static_cast<int>(threadIdx.x);
    int4 own{};
    int through = 0;
    if (warp < kWarps) {
      own = *reinterpret_cast<const int4*>(bins + first);
      through = running_sum(own.x + own.y + own.z + own.w);
      if (lane_index() == kWarpSize - 1) warp_totals[warp] = through;
    }
    __syncthreads();
    if (warp < kWarps) {
      through += __reduce_add_sync(kAllLanes, lane_index() < warp ? warp_totals[lane_index()] : 0);
      const int4 from{through, through - own.x, through - own.x - own.y,
                      through - own.x - own.y - own.z};
      if constexpr (Team::kIsAlone) {
        post_if_among(first, from, from.w - own.w, cut.wanted, mailbox);
      } else {
        *reinterpret_cast<int4*>(bins + first) = from;
        if (first % kWarpSize == 0) every_32nd[first / kWarpSize] = from.x;
      }
    }
    if constexpr (Team::kIsAlone) {
      __syncthreads();
      return {mailbox.bin, mailbox.tied, mailbox.wanted};
    } else {
      return search(cut, team);
    }
  }

  static constexpr int kWarps = kLeastThreads / kWarpSize;

  // The scores in each bin. For a team, those then give way to the scores in it or above.
  int bins[kBins + 4];
  int every_32nd[kWarpSize];  // Side by side, so that another block reads them at once.
  int warp_totals[kWarps];

  // The team's sums: for each 32nd bin, and then for 32 neighbours and for those one further.
  int coarse[kWarpSize];
  int fine[2][kWarpSize];
  int fine_before[2][kWarpSize];

 private:
  // `from` has the scores in or above each of four bins, and `above` those beyond them.
  static __device__ void post_if_among(int first, int4 from, int above, int wanted, Cut& mailbox) {
    const bool y = from.y >= wanted, z = from.z >= wanted, w = from.w >= wanted;
    const int reach = w ? from.w : z ? from.z : y ? from.y : from.x;
    const int chosen = w ? above : z ? from.w : y ? from.z : from.y;
    if (from.x < wanted || above >= wanted) return;
    mailbox.bin = first + (y ? 1 : 0) + (z ? 1 : 0) + (w ? 1 : 0);
    mailbox.tied = reach - chosen;
    mailbox.wanted = wanted - chosen;
  }

  // In each of two steps, a warp adds one block's counts, and all warps find the last that suffice.
  template <class Team>
  __device__ Cut search(const Cut& cut, Team& team) {
    const int lane = lane_index();
    const auto last_that_suffices = [&](const int* sums) {
      __syncthreads();
      return __popc(__ballot_sync(kAllLanes, sums[lane] >= cut.wanted)) - 1;
    };
    team.share(*this);
    team.for_each_block(
        [&](int rank) { atomicAdd(coarse + lane, team.load(every_32nd + lane, rank)); });
    const int first = last_that_suffices(coarse) * kWarpSize;
    team.for_each_block([&](int rank) {
      const int counts[] = {team.load(bins + first + lane, rank),
                            team.load(bins + first + lane + 1, rank)};
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        atomicAdd(fine[i] + lane, counts[i]);
        if (rank < team.rank) atomicAdd(fine_before[i] + lane, counts[i]);
      }
    });
    const int at = last_that_suffices(fine[0]);
    return {.bin = first + at,
            .tied = fine[0][at] - fine[1][at],
            .wanted = cut.wanted - fine[1][at],
            .chosen_before = cut.chosen_before + fine_before[1][at],
            .tied_before = fine_before[0][at] - fine_before[1][at]};
  }
};

}  // namespace kvgate::kernels::topk
