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
inline constexpr int kMostWays = 8;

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
  __device__ void join_lane(int distance) {
    const auto other = [&](float value) { return __shfl_xor_sync(kAllLanes, value, distance); };
    raise_top(fmaxf(top, other(top)));
    sum = {sum.x + other(sum.x), sum.y + other(sum.y), sum.z + other(sum.z), sum.w + other(sum.w)};
    weight += other(weight);
  }

  float4 sum = {};
  float weight = 0.0f;
  float top = -FLT_MAX;
};

// Blends slots `way`, `way + ways`, ... of a row. Latency is the cost, so loads go in batches.
template <int kBatch>
__device__ Blend blend_slots(const Schedule& schedule, SplitRow split, const Merged& at, int way,
                             int ways) {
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
      const uint32_t slot = first + i * ways;
      const bool used = first + i * ways < split.slots;
      const auto* from = reinterpret_cast<const float4*>(outs + uint64_t{slot} * slot_values);
      values[i] = used ? __ldcg(from) : float4{};
      lse[i] = used ? __ldcg(lses + slot) : -INFINITY;
    }
    float top = blend.top;
#pragma unroll
    for (const float candidate : lse) top = fmaxf(top, candidate);
    blend.raise_top(top);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) blend.add(values[i], lse[i]);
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
  while (ways < kMostWays && ways * 2 < summary.most_slots && items <= threads / (ways * 2)) {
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
    Blend blend = summary.most_slots <= 4 * ways
                      ? blend_slots<4>(schedule, split, merged, way, ways)
                      : blend_slots<16>(schedule, split, merged, way, ways);
#pragma unroll 1
    for (int distance = lanes; distance < kWarpSize; distance *= 2) blend.join_lane(distance);

    // Normalise.
    const float norm = blend.weight == 0.0f ? 0.0f : __frcp_rn(blend.weight);
    merged.row = split.row;
    merged.values = {blend.sum.x * norm, blend.sum.y * norm, blend.sum.z * norm,
                     blend.sum.w * norm};
    merged.lse = blend.top + log2f(blend.weight);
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

// A barrier for one thread of each block. The blocks' shares add up to the counter's top bit, so
// each use flips that bit and leaves the rest at 0 for the next.
class GridBarrier {
 public:
  __device__ explicit GridBarrier(uint32_t* counter) : counter_(counter) {}

  __device__ void arrive() {
    const uint32_t share = blockIdx.x == 0 ? kTopBit - (gridDim.x - 1) : 1;
    asm volatile("atom.add.release.gpu.global.u32 %0, [%1], %2;"
                 : "=r"(before_)
                 : "l"(counter_), "r"(share)
                 : "memory");
  }
  __device__ void wait() const {
    uint32_t now;
    do {
      asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(now) : "l"(counter_) : "memory");
    } while (((now ^ before_) & kTopBit) == 0);
  }

 private:
  static constexpr uint32_t kTopBit = 0x80000000;

  uint32_t* counter_;
  uint32_t before_ = 0;
};

}  // namespace merge_detail

// In place of launch_merge(), at the end of a kernel that was launched as cooperative. In every
// block, `block_threads` threads call it once they, or threads that they have waited for, have
// written the block's partial results. They use the named barrier `barrier_id`.
template <class Output>
__device__ void merge_in_grid(const Schedule& schedule, const Output& output, int thread,
                              int block_threads, int barrier_id) {
  const MergeSummary summary = *schedule.summary;
  if (summary.split_rows == 0) return;
  merge_detail::GridBarrier barrier(schedule.finished_blocks);
  named_barrier_sync(barrier_id, block_threads);
  if (thread == 0) barrier.arrive();
  merge_detail::merge_rows(schedule, summary, output, thread, block_threads, [&] {
    if (thread == 0) barrier.wait();
    __syncwarp();
    named_barrier_sync(barrier_id, block_threads);
  });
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
