// In place of launch_merge(), at the end of a kernel that was launched as cooperative.
#pragma once

#include <cstdint>

#include "ptx/sm90/barrier.cuh"
#include "split/merge.cuh"

namespace kvgate::kernels::hopper {

// In every block kThreads threads merge, with the named barrier kBarrier, and one further warp
// waits for the other blocks on their behalf. This lives in shared memory.
template <int kThreads, int kBarrier>
class GridMerge {
 public:
  // Shared memory that is idle once the block has written its partial results.
  struct Scratch {
    float4 sums[4][kThreads];
    float2 top_and_weight[kThreads];
  };

  __device__ void init() {
    block_done_.init(kThreads);
    grid_done_.init(kWarpSize);
  }

  // Once these threads, or threads that they have waited for, have written the partial results.
  __device__ void arrive() { block_done_.arrive(); }

  // After that. Output has an `of(row, query)`, whose result has a `write` for each Merged.
  template <class Output>
  __device__ void merge(const Schedule& schedule, MergeSummary summary, const Output& output,
                        int thread, Scratch& scratch) {
    if (summary.split_rows == 0) return;
    if (merge_detail::takes_one_quad(schedule, summary, static_cast<int>(gridDim.x) * kThreads)) {
      merge_items<1>(schedule, summary, output, thread, scratch);
    } else {
      merge_items<4>(schedule, summary, output, thread, scratch);
    }
  }

  // The blocks' shares add up to the counter's top bit, so each run flips that bit and leaves the
  // rest at 0 for the next.
  __device__ void keep_gate(const Schedule& schedule, MergeSummary summary) {
    if (summary.split_rows == 0) return;
    constexpr uint32_t kTopBit = 0x80000000;
    const uint32_t share = blockIdx.x == 0 ? kTopBit - (gridDim.x - 1) : 1;
    const auto top_bit = [&] { return load_acquire(schedule.finished_blocks) & kTopBit; };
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
  // An item is kQuads times four columns. A block takes a run of items, so that it reads whole
  // lines of each slot, and its spare threads share out the slots. All that does not need the
  // partial results is done before the wait for them.
  template <int kQuads, class Output>
  __device__ void merge_items(const Schedule& schedule, MergeSummary summary, const Output& output,
                              int thread, Scratch& scratch) {
    using namespace merge_detail;
    constexpr unsigned kLineItems = 8;
    const unsigned parts = schedule.shape.width / 4 / kQuads;
    const unsigned items = summary.split_rows * schedule.shape.queries * parts;
    const unsigned run = min(((items - 1) / (gridDim.x * kLineItems) + 1) * kLineItems, kThreads);
    const int ways = min(min(static_cast<int>(kThreads / run), kMostWays),
                         (summary.most_slots - 1) / kSlotsAtOnce<kQuads> + 1);
    const int way = static_cast<int>(thread / run);
    const int in_run = static_cast<int>(thread % run);

    const auto query_of = [&](unsigned item) {
      return min(item, items - 1) >> (__ffs(static_cast<int>(parts)) - 1);
    };
    const auto split_of = [&](unsigned item) {
      return schedule.split_rows[query_of(item) / schedule.shape.queries];
    };
    unsigned item = blockIdx.x * run + in_run;
    SplitRow next = split_of(item);

    // There is a further round only if there is one way.
#pragma unroll 1
    for (bool is_first = true; is_first || item < items; is_first = false) {
      const SplitRow split = next;
      MergePlace at{split.row, static_cast<int>(query_of(item) % schedule.shape.queries),
                    static_cast<int>((item & (parts - 1)) * 4), static_cast<int>(4 * parts)};
      const auto destination = output.of(at.row, at.query);
      Slots<kQuads> slots(schedule, split, at, way, ways);
      const bool has_work = item < items && way < ways;
      item += gridDim.x * run;
      next = split_of(item);
      if (is_first) grid_done_.wait(0);

      // Blend this thread's slots.
      if (has_work) {
        const Blend blend = slots.blend();
        if (ways == 1) {
          destination.write(blend.normalised(at));
          continue;
        }
#pragma unroll
        for (int quad = 0; quad < kQuads; ++quad) scratch.sums[quad][thread] = blend.sums[quad];
        scratch.top_and_weight[thread] = {blend.top, blend.weight};
      }
      if (ways > 1) named_barrier_sync(kBarrier, kThreads);

      // Join the ways, which take turns at the quads.
      at.column += way * at.spacing;
#pragma unroll 1
      for (int quad = way; has_work && quad < kQuads; quad += ways) {
        const Blend whole = join<kQuads == 1 ? kMostWays : kMostWays / 2>(
            scratch.sums[quad] + in_run, scratch.top_and_weight + in_run, run, ways);
        destination.write(whole.normalised(at));
        at.column += ways * at.spacing;
      }
    }
  }

  template <int kAtOnce>
  static __device__ merge_detail::Blend<1> join(const float4* sums, const float2* top_and_weight,
                                                unsigned stride, int ways) {
    merge_detail::Blend<1> blend;
#pragma unroll 1
    for (int first = 0; first < ways; first += kAtOnce) {
      float4 values[kAtOnce][1];
      float tops[kAtOnce];
      float weights[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const unsigned from = min(first + i, ways - 1) * stride;
        values[i][0] = sums[from];
        tops[i] = first + i < ways ? top_and_weight[from].x : -INFINITY;
        weights[i] = top_and_weight[from].y;
      }
      blend.add(values, tops, [&](int i) { return weights[i]; });
    }
    return blend;
  }

  Mbarrier block_done_;
  Mbarrier grid_done_;
};

}  // namespace kvgate::kernels::hopper
