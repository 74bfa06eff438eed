// Merges the partial results of split rows, in an order that the schedule fixes.
#pragma once

#include <cfloat>
#include <cstdint>

#include "common/portable.hpp"
#include "gpu/launch.hpp"
#include "gpu/warp.cuh"
#include "ptx/sm80/copy.cuh"
#include "ptx/sm80/math.cuh"
#include "split/schedule.hpp"

namespace kvgate::kernels::inline split {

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
    add(values, lse, [](int /*i*/) { return 1.0f; });
  }
  // The same for the sums, tops and weights of other blends.
  template <int kCount, class WeightOf>
  __device__ void add(const float4 (&values)[kCount][kQuads], const float (&lse)[kCount],
                      WeightOf weight_of) {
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
      weight = fmaf(w, weight_of(i), weight);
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

// Slots `way`, `way + ways`, ... of a row. They can be found before their results are there.
template <int kQuads>
class Slots {
 public:
  __device__ Slots(const Schedule& schedule, SplitRow split, MergePlace at, int way, int ways)
      : outs_(worked_out(partial_out(schedule, split.first_slot + way, at.query) + at.column)),
        lses_(worked_out(partial_lse(schedule, split.first_slot + way, at.query))),
        left_(split.slots - way),
        ways_(ways),
        step_(not_hoisted(ways * schedule.shape.queries * schedule.shape.width)),
        spacing_(at.spacing) {}

  __device__ Blend<kQuads> blend() {
    constexpr int kCount = kSlotsAtOnce<kQuads>;
    Blend<kQuads> sum;
#pragma unroll 1
    for (; left_ > 0; left_ -= kCount * ways_) {
      float4 values[kCount][kQuads];
      float lse[kCount];
#pragma unroll
      for (int i = 0; i < kCount; ++i, outs_ += step_, lses_ += ways_) {
        const bool exists = i * ways_ < left_;
        lse[i] = exists ? __ldcg(lses_) : -INFINITY;
#pragma unroll
        for (int quad = 0; quad < kQuads; ++quad)
          values[i][quad] = load_if(exists, outs_ + quad * spacing_);
      }
      sum.add(values, lse);
    }
    return sum;
  }

 private:
  const float* outs_;
  const float* lses_;
  int left_;
  int ways_;
  int step_;
  int spacing_;
};

// A thread owns kQuads times four columns. While threads are to spare, several share out those
// columns' slots.
template <class Target, int kQuads, class Output>
__device__ void merge_items(const Schedule& schedule, MergeSummary summary, const Output& output,
                            int threads) {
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
  int first = static_cast<int>(threadIdx.x / kWarpSize * gridDim.x + blockIdx.x) * lanes;
  SplitRow split{};
  MergePlace place{.spacing = static_cast<int>(4 * parts)};
  const auto locate = [&] {
    if (first >= items) return;
    const unsigned item = min(first + lane_index() % lanes, items - 1);
    const unsigned query = item >> (__ffs(static_cast<int>(parts)) - 1);
    split = schedule.split_rows[query / schedule.shape.queries];
    place.query = static_cast<int>(query % schedule.shape.queries);
    place.column = static_cast<int>((item & (parts - 1)) * 4);
    if (!output.has(split.row, place.query)) split.slots = 0;
  };
  locate();
  Target::await_prior_kernel();

#pragma unroll 1
  while (first < items) {
    const SplitRow mine = split;
    MergePlace at = place;
    at.row = mine.row;
    const bool writes = way == 0 && mine.slots > 0 && first + lane_index() < items;
    first += threads / ways;
    locate();

    // Blend this thread's slots, then those of the other ways.
    Blend blend = Slots<kQuads>(schedule, mine, at, way, ways).blend();
#pragma unroll 1
    for (int distance = lanes; distance < kWarpSize; distance *= 2) blend.join_lane(distance);
    if (writes) output.write(blend.normalised(at));
  }
}

// Four columns a thread are quickest if that takes one trip to L2. Otherwise it takes sixteen.
__device__ inline bool takes_one_quad(const Schedule& schedule, MergeSummary summary, int threads) {
  const int quads = summary.split_rows * schedule.shape.queries * (schedule.shape.width / 4);
  return quads * divide_up(summary.most_slots, kSlotsAtOnce<1>) <= threads;
}

// It waits even with nothing to merge: whatever follows it must also follow the prior kernel.
template <class Target, class Output>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    merge_kernel(Schedule schedule, Output output) {
  const MergeSummary summary = *schedule.summary;
  const int threads = static_cast<int>(gridDim.x) * kThreads;
  if (takes_one_quad(schedule, summary, threads)) {
    merge_items<Target, 1>(schedule, summary, output, threads);
  } else {
    merge_items<Target, 4>(schedule, summary, output, threads);
  }
}

}  // namespace merge_detail

// Follows the kernel that runs the pieces, which should call Target::allow_next_kernel() early,
// though not before the schedule is complete. Output says whether a row `has` a query, and has a
// `write` for each Merged.
template <class Target, class Output>
void launch_merge(const Schedule& schedule, const Output& output, int multiprocessors,
                  cudaStream_t stream) {
  using namespace merge_detail;
  if (!schedule.may_split()) return;
  launch(merge_kernel<Target, Output>,
         {.grid = dim3(multiprocessors * kBlocksPerSm),
          .threads = kThreads,
          .stream = stream,
          .dependent = Target::kDependentLaunch},
         schedule, output);
}

}  // namespace kvgate::kernels::inline split
