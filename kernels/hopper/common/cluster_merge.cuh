// In place of launch_merge(), when each row has a cluster of blocks with at most a piece each.
#pragma once

#include "ptx/sm90/cluster.cuh"
#include "split/merge.cuh"

namespace kvgate::kernels::hopper {

// Each block merges some of the queries. The others copy their partial results for those into its
// shared memory as they finish, so only the last block's copies cost any time. This lives in shared
// memory. kThreads threads merge, with the named barrier kBarrier.
template <int kQueries, int kWidth, int kThreads, int kBarrier>
class ClusterMerge {
 public:
  // Its size also keeps a warp's queries in different banks.
  struct alignas(16) Partial {
    float out[kWidth];
    float lse;
  };

  __device__ void init() { landed_.init(1); }

  // Where the block's piece leaves a query's LSE.
  __device__ float* lse(int query) { return lse_ + query; }

  // Once every block has called init(), and these threads have written `out` in `own`. They call
  // cluster_arrive(), and no block may exit before that barrier ends. Output is that of GridMerge.
  template <class Output>
  __device__ void merge(const Schedule& schedule, int blocks, const Piece& piece, Partial* own,
                        const Output& output, int thread) {
    if (piece.slots < 2) return cluster_arrive();
    const int log_blocks = __ffs(blocks) - 1;
    const int rank = static_cast<int>(blockIdx.x) & (blocks - 1);
    const int share = (schedule.shape.queries + blocks - 1) >> log_blocks;
    const auto queries_of = [&](int block) {
      return min(max(schedule.shape.queries - block * share, 0), share);
    };

    // Each warp sends one block its share.
    if (piece.row != kNone) {
      if (thread < schedule.shape.queries) own[thread].lse = lse_[thread];
      fence_async_proxy();
      named_barrier_sync(kBarrier, kThreads);
      const int to = thread / kWarpSize;
      if (lane_index() == 0 && queries_of(to) > 0) {
        copy_to_block(inbox_ + rank * share, own + to * share, queries_of(to) * sizeof(Partial),
                      landed_, to);
      }
    }
    if (thread == 0) landed_.arrive_expecting(piece.slots * queries_of(rank) * sizeof(Partial));

    // Blend what the blocks have sent here.
    constexpr int kQuads = kWidth / 4;
    const int first = thread / kQuads;
    if (first >= queries_of(rank)) return cluster_arrive();
#pragma unroll 1
    for (int index = first; index < queries_of(rank); index += kThreads / kQuads) {
      const MergePlace at{static_cast<int>(blockIdx.x >> log_blocks), rank * share + index,
                          thread % kQuads * 4};
      const auto destination = output.of(at.row, at.query);
      if (index == first) {
        landed_.wait(0);
        cluster_arrive();
      }
      float4 values[kMostBlocks][1];
      float lse[kMostBlocks];
#pragma unroll
      for (int i = 0; i < kMostBlocks; ++i) {
        const Partial& partial = inbox_[min(i, piece.slots - 1) * share + index];
        values[i][0] = *reinterpret_cast<const float4*>(partial.out + at.column);
        lse[i] = i < piece.slots ? partial.lse : -INFINITY;
      }
      merge_detail::Blend<1> blend;
      blend.add(values, lse);
      destination.write(blend.normalised(at));
    }
  }

 private:
  static constexpr int kMostBlocks = kThreads / kWarpSize;
  static_assert(kQueries % kMostBlocks == 0);

  Partial inbox_[kQueries];
  float lse_[kQueries];
  Mbarrier landed_;
};

}  // namespace kvgate::kernels::hopper
