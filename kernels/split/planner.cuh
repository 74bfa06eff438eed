// Fills a schedule on the device, from the rows' lengths. Either every row is cut into pieces
// of one size, or all rows are laid end to end and each worker is dealt an equal stretch.
#pragma once

#include <cstdint>

#include "common/portable.hpp"
#include "gpu/launch.hpp"
#include "split/cuts.hpp"
#include "split/estimate.hpp"
#include "split/schedule.hpp"

namespace kvgate::kernels::inline split {

namespace planner_detail {

inline constexpr int kThreads = 256;

__device__ inline void request_merge(const Schedule& schedule, SplitRow split) {
  if (schedule.shape.keeps_partials) {
    schedule.split_rows[split.row] = split;
    return;
  }
  if (split.slots < 2) return;
  schedule.split_rows[atomicAdd(&schedule.summary->split_rows, 1)] = split;
  atomicMax(&schedule.summary->most_slots, split.slots);
}

// By every thread. Adds what the workers get if whole rows go round them in order.
template <class Rows>
__device__ Totals with_loads(Totals totals, const Schedule& schedule, const Rows& rows) {
  __shared__ unsigned long long heaviest;
  __shared__ unsigned long long slices[kSlices];
  const auto for_each_load = [&](auto visit) {
    __syncthreads();
    for (int worker = static_cast<int>(threadIdx.x);
         worker < min(schedule.workers, schedule.shape.rows); worker += kThreads) {
      int64_t load = 0;
      for (int row = worker; row < schedule.shape.rows; row += schedule.workers)
        load += max(rows.extent(row).tiles(), 1);
      visit(load);
    }
    __syncthreads();
  };
  if (threadIdx.x == 0) heaviest = 0;
  if (threadIdx.x < kSlices) slices[threadIdx.x] = 0;
  for_each_load([&](int64_t load) { atomicMax(&heaviest, load); });
  totals.heaviest = static_cast<int64_t>(heaviest);
  for_each_load([&](int64_t load) {
    for (int slice = 0; slice < kSlices; ++slice)
      atomicAdd(slices + slice, load_in_slice(load, totals.heaviest, slice));
  });
  for (int slice = 0; slice < kSlices; ++slice)
    totals.slices[slice] = static_cast<int64_t>(slices[slice]);
  return totals;
}

// By every thread. The quickest uniform cut; of equals, that with the fewest pieces.
__device__ inline int best_splits(const Schedule& schedule, const Estimate& estimate) {
  if (schedule.shape.forced_splits > 0) return schedule.splits;
  __shared__ unsigned long long best;
  if (threadIdx.x == 0) best = ~0ULL;
  __syncthreads();
  for (int splits = static_cast<int>(threadIdx.x) + 1; splits <= schedule.splits;
       splits += kThreads) {
    const unsigned long long time = __float_as_uint(estimate.uniform(splits));
    atomicMin(&best, time << 32 | splits);
  }
  __syncthreads();
  return static_cast<int>(best);
}

template <class Rows>
__global__ void __launch_bounds__(kThreads) plan_kernel(Schedule schedule, Rows rows) {
  __shared__ int64_t costs[kThreads];
  __shared__ int longests[kThreads];
  const int thread = static_cast<int>(threadIdx.x);
  const int share = static_cast<int>(divide_up(schedule.shape.rows, kThreads));
  const int first_row = thread * share;
  const int end_row = min(first_row + share, schedule.shape.rows);

  // Start with every worker idle and nothing to merge.
  for (int worker = thread; worker < schedule.workers; worker += kThreads) {
    schedule.pieces[worker] = {.row = kNone, .next = kNone};
  }
  if (thread == 0) {
    *schedule.summary = {};
    *schedule.finished_blocks = 0;
  }

  // Measure this thread's rows.
  costs[thread] = longests[thread] = 0;
  for (int row = first_row; row < end_row; ++row) {
    const RowExtent extent = rows.extent(row);
    costs[thread] += cost_of(schedule, extent);
    longests[thread] = max(longests[thread], extent.tiles());
  }
  __syncthreads();

  // Place them on the line of all rows.
  int64_t start = 0;
  int64_t total = 0;
  int longest = 1;
  for (int other = 0; other < min(kThreads, schedule.shape.rows); ++other) {
    if (other == thread) start = total;
    total += costs[other];
    longest = max(longest, longests[other]);
  }

  // Cut them.
  const int64_t tiles = total - int64_t{schedule.shape.rows} * start_tiles(schedule.shape);
  const Estimate estimate(schedule.shape, schedule.workers,
                          with_loads({tiles, longest}, schedule, rows));
  const int splits = best_splits(schedule, estimate);
  const bool dealing = schedule.may_deal && estimate.dealt() < estimate.uniform(splits);
  for (int row = first_row; row < end_row; ++row) {
    const RowExtent extent = rows.extent(row);
    if (dealing) {
      request_merge(schedule, deal(schedule, row, extent, start, estimate.quota()));
    } else {
      request_merge(schedule, cut_uniformly(schedule, row, extent, splits, longest));
    }
    start += cost_of(schedule, extent);
  }
}

}  // namespace planner_detail

// Rows has `__device__ RowExtent extent(int row) const`.
template <class Rows>
void launch_planner(const Schedule& schedule, const Rows& rows, cudaStream_t stream) {
  if (schedule.shape.rows == 0) return;
  launch(planner_detail::plan_kernel<Rows>,
         {.grid = dim3(1), .threads = planner_detail::kThreads, .stream = stream}, schedule, rows);
}

}  // namespace kvgate::kernels::inline split
