// Merges the partial results of split rows, in an order that the schedule fixes.
#pragma once

#include <cfloat>
#include <cstdint>

#include "hopper/common/barrier.cuh"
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

// Four neighbouring values of a merged output.
struct Merged {
  int row;
  int query;
  int column;
  float4 values;
  float lse;  // In base 2; -inf if no key was seen.
};

namespace merge_detail {

inline constexpr int kThreads = 128;
inline constexpr int kBlocksPerSm = 4;
inline constexpr int kMostWays = 16;
inline constexpr int kBatch = 8;

// 2^x in one instruction. What it flushes to zero is 2^-126 of the largest weight.
__device__ inline float weight_of(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// A sum of partial results, each weighted by 2^(its lse - top).
struct Blend {
  __device__ void raise_top(float to) {
    const float factor = weight_of(top - to);
    sum = {sum.x * factor, sum.y * factor, sum.z * factor, sum.w * factor};
    weight *= factor;
    top = to;
  }
  __device__ void add(float4 values, float lse) {
    const float factor = weight_of(lse - top);
    sum = {fmaf(values.x, factor, sum.x), fmaf(values.y, factor, sum.y),
           fmaf(values.z, factor, sum.z), fmaf(values.w, factor, sum.w)};
    weight += factor;
  }
  // Those of a batch for which used(i) is false have no weight.
  template <class Used>
  __device__ void add_batch(const float4 (&values)[kBatch], const float (&lse)[kBatch], Used used) {
    float highest = top;
#pragma unroll
    for (const float candidate : lse) highest = fmaxf(highest, candidate);
    raise_top(highest);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) add(values[i], used(i) ? lse[i] : -INFINITY);
  }
  __device__ void join_lane(int distance) {
    const auto other = [&](float value) { return __shfl_xor_sync(kAllLanes, value, distance); };
    raise_top(fmaxf(top, other(top)));
    sum = {sum.x + other(sum.x), sum.y + other(sum.y), sum.z + other(sum.z), sum.w + other(sum.w)};
    weight += other(weight);
  }

  __device__ void normalise_into(Merged& merged) const {
    const float norm = weight == 0.0f ? 0.0f : __fdividef(1.0f, weight);
    merged.values = {sum.x * norm, sum.y * norm, sum.z * norm, sum.w * norm};
    merged.lse = top + __log2f(weight);
  }

  float4 sum = {};
  float weight = 0.0f;
  float top = -FLT_MAX;
};

// Blends slots `way`, `way + ways`, ... of a row. Latency is the cost, so loads go in batches.
__device__ inline Blend blend_slots(const Schedule& schedule, SplitRow split, const Merged& at,
                                    int way, int ways) {
  const float* outs = partial_out(schedule, split.first_slot, at.query) + at.column;
  const float* lses = partial_lse(schedule, split.first_slot, at.query);
  const uint32_t slot_values = schedule.shape.queries * schedule.shape.width;
  Blend blend;
#pragma unroll 1
  for (int first = way; first < split.slots; first += kBatch * ways) {
    float4 values[kBatch];
    float lse[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      // Past the row's slots, the last is read again with no weight.
      const uint32_t slot = min(first + i * ways, split.slots - 1);
      values[i] = __ldcg(reinterpret_cast<const float4*>(outs + uint64_t{slot} * slot_values));
      lse[i] = __ldcg(lses + slot);
    }
    blend.add_batch(values, lse, [&](int i) { return first + i * ways < split.slots; });
  }
  return blend;
}

// By `block_threads` threads of every block, of which this is number `thread`. All of them call
// wait() once, after which every partial result must be there.
template <class Output, class Wait>
__device__ void merge_rows(const Schedule& schedule, MergeSummary summary, const Output& output,
                           int thread, int block_threads, Wait wait) {
  // A thread owns four columns. While threads are to spare, several share out those columns' slots.
  const int threads = static_cast<int>(gridDim.x) * block_threads;
  const unsigned quads = schedule.shape.width / 4;
  const int items = summary.split_rows * schedule.shape.queries * static_cast<int>(quads);
  int ways = 1;
  while (ways < kMostWays && ways * kBatch < summary.most_slots && items <= threads / (ways * 2)) {
    ways *= 2;
  }
  const int lanes = kWarpSize / ways;
  const int way = lane_index() / lanes;

  // Neighbouring warps are in different blocks, so that a small merge still uses every SM.
  int first = static_cast<int>(thread / kWarpSize * gridDim.x + blockIdx.x) * lanes;
  SplitRow split{};
  Merged merged{};
  const auto locate = [&] {
    if (first >= items) return;
    const unsigned item = min(first + lane_index() % lanes, items - 1);
    split = schedule.split_rows[item / quads / schedule.shape.queries];
    merged.query = static_cast<int>(item / quads % schedule.shape.queries);
    merged.column = static_cast<int>(item % quads * 4);
  };
  locate();
  wait();

#pragma unroll 1
  for (; first < items; first += threads / ways, locate()) {
    // Blend this thread's slots, then those of the other ways.
    Blend blend = blend_slots(schedule, split, merged, way, ways);
#pragma unroll 1
    for (int distance = lanes; distance < kWarpSize; distance *= 2) blend.join_lane(distance);

    merged.row = split.row;
    blend.normalise_into(merged);
    if (way == 0 && first + lane_index() < items) output.write(merged);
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
  using merge_detail::kBatch;
  const Piece piece = schedule.pieces[blockIdx.x];
  sync_cluster_shared();
  if (piece.row == kNone || piece.slot == kNone) return;
  const unsigned quads = schedule.shape.width / 4;
  const unsigned items = schedule.shape.queries * quads;
#pragma unroll 1
  for (unsigned item = (piece.slot - piece.first_slot) * kThreads + thread; item < items;
       item += piece.slots * kThreads) {
    Merged merged{piece.row, static_cast<int>(item / quads), static_cast<int>(item % quads * 4)};
    float4 values[kBatch];
    float lse[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int rank = min(i, piece.slots - 1);
      values[i] = *static_cast<const float4*>(
          __cluster_map_shared_rank(own.out + merged.query * own.stride + merged.column, rank));
      lse[i] = *static_cast<const float*>(__cluster_map_shared_rank(own.lse + merged.query, rank));
    }
    merge_detail::Blend blend;
    blend.add_batch(values, lse, [&](int i) { return i < piece.slots; });
    blend.normalise_into(merged);
    output.write(merged);
  }
}

// Follows the kernel that runs the pieces, which should call allow_dependent_launch() early, though
// not before the schedule is complete. Output has `__device__ void write(const Merged&) const`.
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
