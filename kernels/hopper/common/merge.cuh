// Merges the partial results of split rows, in an order that the schedule fixes.
#pragma once

#include <cfloat>
#include <cstdint>

#include "common/portable.hpp"
#include "hopper/common/barrier.cuh"
#include "hopper/common/base_two.cuh"
#include "hopper/common/device.hpp"
#include "hopper/common/launch.hpp"
#include "hopper/common/schedule.hpp"

namespace kvgate::kernels::hopper {

// Where a piece leaves its result for one query.
__device__ inline float* partial_out(const Schedule& schedule, int slot, int query) {
  return schedule.partial_out +
         (int64_t{slot} * schedule.shape.queries + query) * schedule.shape.width;
}
__device__ inline float* partial_lse(const Schedule& schedule, int slot, int query) {
  return schedule.partial_lse + int64_t{query} * schedule.slots + slot;
}

// Some columns of a query's output, in fours that lie `spacing` apart.
struct MergePlace {
  int row;
  int query;
  int column;
  int spacing;
};

template <int kQuads>
struct Merged {
  MergePlace at;
  float4 values[kQuads];
  float lse;  // In base 2; -inf if no key was seen.
};

namespace merge_detail {

inline constexpr int kThreads = 128;
inline constexpr int kBlocksPerSm = 4;
inline constexpr int kMostWays = 16;

// Four values from L2, or zeros. There is no branch, so that several are in flight at once.
__device__ inline float4 load_if(bool condition, const float* from) {
  float4 v{};
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.cg.v4.f32 {%0, %1, %2, %3}, [%4]; }"
      : "+f"(v.x), "+f"(v.y), "+f"(v.z), "+f"(v.w)
      : "l"(from), "r"(int{condition})
      : "memory");
  return v;
}

// A sum of partial results, each weighted by 2^(its lse - top), in kQuads times four columns.
template <int kQuads>
struct Blend {
  __device__ void raise_top(float to) {
    const float factor = fast_exp2(top - to);
#pragma unroll
    for (float4& v : sums) v = {v.x * factor, v.y * factor, v.z * factor, v.w * factor};
    weight *= factor;
    top = to;
  }
  // A result whose lse is -inf has no weight, if its values are finite.
  template <int kCount>
  __device__ void add(const float4 (&values)[kCount][kQuads], const float (&lse)[kCount]) {
    float highest = top;
#pragma unroll
    for (const float candidate : lse) highest = fmaxf(highest, candidate);
    raise_top(highest);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const float w = fast_exp2(lse[i] - top);
#pragma unroll
      for (int quad = 0; quad < kQuads; ++quad) {
        const float4 v = values[i][quad];
        float4& sum = sums[quad];
        sum = {fmaf(v.x, w, sum.x), fmaf(v.y, w, sum.y), fmaf(v.z, w, sum.z), fmaf(v.w, w, sum.w)};
      }
      weight += w;
    }
  }
  __device__ void join_lane(int distance) {
    const auto other = [&](float value) { return __shfl_xor_sync(kAllLanes, value, distance); };
    raise_top(fmaxf(top, other(top)));
#pragma unroll
    for (float4& v : sums)
      v = {v.x + other(v.x), v.y + other(v.y), v.z + other(v.z), v.w + other(v.w)};
    weight += other(weight);
  }

  __device__ Merged<kQuads> normalised(MergePlace at) const {
    const float norm = weight == 0.0f ? 0.0f : __fdividef(1.0f, weight);
    Merged<kQuads> merged{at, {}, top + __log2f(weight)};
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) {
      const float4 v = sums[quad];
      merged.values[quad] = {v.x * norm, v.y * norm, v.z * norm, v.w * norm};
    }
    return merged;
  }

  float4 sums[kQuads] = {};
  float weight = 0.0f;
  float top = -FLT_MAX;
};

// Latency is the cost, so a thread loads this many slots at once.
template <int kQuads>
inline constexpr int kSlotsAtOnce = kQuads == 1 ? 8 : 4;

// Blends slots `way`, `way + ways`, ... of a row.
template <int kQuads>
__device__ Blend<kQuads> blend_slots(const Schedule& schedule, SplitRow split, MergePlace at,
                                     int way, int ways) {
  constexpr int kCount = kSlotsAtOnce<kQuads>;
  const float* outs = partial_out(schedule, split.first_slot, at.query) + at.column;
  const float* lses = partial_lse(schedule, split.first_slot, at.query);
  const uint32_t slot_values = schedule.shape.queries * schedule.shape.width;
  Blend<kQuads> blend;
#pragma unroll 1
  for (int first = way; first < split.slots; first += kCount * ways) {
    float4 values[kCount][kQuads];
    float lse[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const uint32_t slot = first + i * ways;
      const bool exists = slot < static_cast<uint32_t>(split.slots);
      const float* from = outs + uint64_t{slot} * slot_values;
#pragma unroll
      for (int quad = 0; quad < kQuads; ++quad)
        values[i][quad] = load_if(exists, from + quad * at.spacing);
      lse[i] = exists ? __ldcg(lses + slot) : -INFINITY;
    }
    blend.add(values, lse);
  }
  return blend;
}

// A thread owns kQuads times four columns. While threads are to spare, several share out those
// columns' slots.
template <int kQuads, class Output, class Wait>
__device__ void merge_items(const Schedule& schedule, MergeSummary summary, const Output& output,
                            int thread, int threads, Wait wait) {
  const unsigned parts = schedule.shape.width / 4 / kQuads;
  const int items = summary.split_rows * schedule.shape.queries * static_cast<int>(parts);
  int ways = 1;
  while (ways < kMostWays && ways * kSlotsAtOnce<kQuads> < summary.most_slots &&
         items <= threads / (ways * 2)) {
    ways *= 2;
  }
  const int lanes = kWarpSize / ways;
  const int way = lane_index() / lanes;

  // Neighbouring warps are in different blocks, so that a small merge still uses every SM.
  int first = static_cast<int>(thread / kWarpSize * gridDim.x + blockIdx.x) * lanes;
  SplitRow split{};
  MergePlace place{.spacing = static_cast<int>(4 * parts)};
  const auto locate = [&] {
    if (first >= items) return;
    const unsigned item = min(first + lane_index() % lanes, items - 1);
    const unsigned query = item >> (__ffs(static_cast<int>(parts)) - 1);
    split = schedule.split_rows[query / schedule.shape.queries];
    place.query = static_cast<int>(query % schedule.shape.queries);
    place.column = static_cast<int>((item & (parts - 1)) * 4);
  };
  locate();
  wait();

#pragma unroll 1
  while (first < items) {
    const SplitRow mine = split;
    MergePlace at = place;
    at.row = mine.row;
    const bool writes = way == 0 && first + lane_index() < items;
    first += threads / ways;
    locate();

    // Blend this thread's slots, then those of the other ways.
    Blend blend = blend_slots<kQuads>(schedule, mine, at, way, ways);
#pragma unroll 1
    for (int distance = lanes; distance < kWarpSize; distance *= 2) blend.join_lane(distance);
    if (writes) output.write(blend.normalised(at));
  }
}

// By `block_threads` threads of every block, of which this is number `thread`. All of them call
// wait() once, after which every partial result must be there.
template <class Output, class Wait>
__device__ void merge_rows(const Schedule& schedule, MergeSummary summary, const Output& output,
                           int thread, int block_threads, Wait wait) {
  // Four columns a thread are quickest if that takes one trip to L2.
  const int threads = static_cast<int>(gridDim.x) * block_threads;
  const int quads = summary.split_rows * schedule.shape.queries * (schedule.shape.width / 4);
  if (quads * divide_up(summary.most_slots, kSlotsAtOnce<1>) <= threads) {
    merge_items<1>(schedule, summary, output, thread, threads, wait);
  } else {
    merge_items<4>(schedule, summary, output, thread, threads, wait);
  }
}

// It waits even with nothing to merge: whatever follows it must also follow the prior kernel.
template <class Output>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    merge_kernel(Schedule schedule, Output output) {
  merge_rows(schedule, *schedule.summary, output, static_cast<int>(threadIdx.x), kThreads,
             [] { wait_for_prior_kernel(); });
}

}  // namespace merge_detail

// In place of launch_merge(), at the end of a kernel that was launched as cooperative. In every
// block kThreads threads merge, and one further warp waits for the other blocks on their behalf.
// This lives in shared memory.
template <int kThreads>
class GridMerge {
 public:
  __device__ void init() {
    block_done_.init(kThreads);
    grid_done_.init(kWarpSize);
  }

  // Once these threads, or threads that they have waited for, have written the partial results.
  template <class Output>
  __device__ void merge(const Schedule& schedule, MergeSummary summary, const Output& output,
                        int thread) {
    if (summary.split_rows == 0) return;
    block_done_.arrive();
    merge_detail::merge_rows(schedule, summary, output, thread, kThreads,
                             [&] { grid_done_.wait(0); });
  }

  // The blocks' shares add up to the counter's top bit, so each run flips that bit and leaves the
  // rest at 0 for the next.
  __device__ void keep_gate(const Schedule& schedule, MergeSummary summary) {
    if (summary.split_rows == 0) return;
    constexpr uint32_t kTopBit = 0x80000000;
    const uint32_t share = blockIdx.x == 0 ? kTopBit - (gridDim.x - 1) : 1;
    const auto top_bit = [&] {
      uint32_t count;
      asm volatile("ld.acquire.gpu.global.u32 %0, [%1];"
                   : "=r"(count)
                   : "l"(schedule.finished_blocks)
                   : "memory");
      return count & kTopBit;
    };
    const uint32_t before = top_bit();
    block_done_.wait(0);
    if (lane_index() == 0) {
      asm volatile("red.release.gpu.global.add.u32 [%0], %1;" ::"l"(schedule.finished_blocks),
                   "r"(share)
                   : "memory");
      while (top_bit() == before) {
      }
    }
    __syncwarp();
    grid_done_.arrive();
  }

 private:
  Mbarrier block_done_;
  Mbarrier grid_done_;
};

// A piece's partial results, in its block's shared memory.
struct SharedPartials {
  float* out;  // [queries, stride]
  int stride;
  float* lse;  // [queries]
};

// In place of launch_merge(), when each row has a cluster of at most 8 blocks with a piece each.
// kThreads threads of every block call this, and all its others sync_cluster_shared(). No block may
// exit before the whole cluster is done.
template <int kThreads, class Output>
__device__ void merge_in_cluster(const Schedule& schedule, SharedPartials own, const Output& output,
                                 int thread) {
  constexpr int kMostBlocks = 8;
  const Piece piece = schedule.pieces[blockIdx.x];
  sync_cluster_shared();
  if (piece.row == kNone || piece.slot == kNone) return;
  const unsigned quads = schedule.shape.width / 4;
  const unsigned items = schedule.shape.queries * quads;
#pragma unroll 1
  for (unsigned item = (piece.slot - piece.first_slot) * kThreads + thread; item < items;
       item += piece.slots * kThreads) {
    const MergePlace at{piece.row, static_cast<int>(item / quads),
                        static_cast<int>(item % quads * 4)};
    float4 values[kMostBlocks][1];
    float lse[kMostBlocks];
#pragma unroll
    for (int i = 0; i < kMostBlocks; ++i) {
      const int rank = min(i, piece.slots - 1);
      values[i][0] = *static_cast<const float4*>(
          __cluster_map_shared_rank(own.out + at.query * own.stride + at.column, rank));
      const float own_lse =
          *static_cast<const float*>(__cluster_map_shared_rank(own.lse + at.query, rank));
      lse[i] = i < piece.slots ? own_lse : -INFINITY;
    }
    merge_detail::Blend<1> blend;
    blend.add(values, lse);
    output.write(blend.normalised(at));
  }
}

// Follows the kernel that runs the pieces, which should call allow_dependent_launch() early, though
// not before the schedule is complete. Output has a `write` for each Merged.
template <class Output>
void launch_merge(const Schedule& schedule, const Output& output, cudaStream_t stream) {
  using namespace merge_detail;
  if (!schedule.may_split()) return;
  launch(merge_kernel<Output>,
         {.grid = dim3(sm_count() * kBlocksPerSm),
          .threads = kThreads,
          .stream = stream,
          .dependent = true},
         schedule, output);
}

}  // namespace kvgate::kernels::hopper
