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

// A sum of partial results, each weighted by 2^(its lse - top).
struct Blend {
  __device__ void raise_top(float to) {
    const float factor = exp2f(top - to);
    sum = {sum.x * factor, sum.y * factor, sum.z * factor, sum.w * factor};
    weight *= factor;
    top = to;
  }
  __device__ void add(float4 values, float lse) {
    const float factor = exp2f(lse - top);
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
  Blend blend;
  for (int first = way; first < split.slots; first += kBatch * ways) {
    float4 values[kBatch];
    float lse[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int slot = split.first_slot + first + i * ways;
      const bool used = first + i * ways < split.slots;
      const auto* from =
          reinterpret_cast<const float4*>(partial_out(schedule, slot, at.query) + at.column);
      values[i] = used ? __ldcg(from) : float4{};
      lse[i] = used ? __ldcg(partial_lse(schedule, slot, at.query)) : -INFINITY;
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

template <class Output>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    merge_kernel(Schedule schedule, Output output) {
  // A thread owns four columns. While threads are to spare, several share out those columns' slots.
  const MergeSummary summary = *schedule.summary;
  const int threads = static_cast<int>(gridDim.x) * kThreads;
  const int quads = schedule.shape.width / 4;
  const int items = summary.split_rows * schedule.shape.queries * quads;
  int ways = 1;
  while (ways < kMostWays && ways * 2 < summary.most_slots && items * ways * 2 <= threads)
    ways *= 2;
  const int lanes = kWarpSize / ways;
  const int way = lane_index() / lanes;

  // Neighbouring warps are in different blocks, so that a small merge still uses every SM.
  const int warp = static_cast<int>(threadIdx.x / kWarpSize * gridDim.x + blockIdx.x);
  for (int first = warp * lanes; first < items; first += threads / ways) {
    const int item = min(first + lane_index() % lanes, items - 1);
    const SplitRow split = schedule.split_rows[item / quads / schedule.shape.queries];
    Merged merged{split.row, item / quads % schedule.shape.queries, item % quads * 4};
    wait_for_prior_kernel();

    // Blend this thread's slots, then those of the other ways.
    Blend blend = summary.most_slots <= 4 * ways
                      ? blend_slots<4>(schedule, split, merged, way, ways)
                      : blend_slots<16>(schedule, split, merged, way, ways);
    for (int distance = lanes; distance < kWarpSize; distance *= 2) blend.join_lane(distance);

    // Normalise.
    const float norm = blend.weight == 0.0f ? 0.0f : 1.0f / blend.weight;
    merged.values = {blend.sum.x * norm, blend.sum.y * norm, blend.sum.z * norm,
                     blend.sum.w * norm};
    merged.lse = blend.top + log2f(blend.weight);
    if (way == 0 && first + lane_index() < items) output.write(merged);
  }

  // Whatever follows this kernel must also follow the prior one, even with nothing to merge.
  wait_for_prior_kernel();
}

}  // namespace merge_detail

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
