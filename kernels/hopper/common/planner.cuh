// Fills a schedule on the device, from the rows' lengths. Either every row is cut into pieces
// of one size, or all rows are laid end to end and each worker is dealt an equal stretch.
#pragma once

#include <cstdint>

#include "common/portable.hpp"
#include "hopper/common/estimate.hpp"
#include "hopper/common/launch.hpp"
#include "hopper/common/schedule.hpp"

namespace kvgate::kernels::hopper {

struct RowExtent {
  int first_tile;
  int end_tile;
  int length;

  __device__ int tiles() const { return end_tile - first_tile; }
};

namespace planner_detail {

inline constexpr int kThreads = 256;

__device__ inline void request_merge(const Schedule& schedule, SplitRow split) {
  if (split.slots < 2) return;
  schedule.split_rows[atomicAdd(&schedule.summary->split_rows, 1)] = split;
  atomicMax(&schedule.summary->most_slots, split.slots);
}

// Each row has room for `splits` pieces, which go round the workers in order.
__device__ inline void cut_uniformly(const Schedule& schedule, int row, RowExtent extent,
                                     int splits, int longest) {
  // Unless the count is forced, take the fewest pieces that are no longer than the longest row's.
  const int tiles = max(extent.tiles(), 1);
  const int count = schedule.shape.forced_splits > 0
                        ? min(splits, tiles)
                        : static_cast<int>(divide_up(tiles, divide_up(longest, splits)));
  const auto edge = [&](int64_t part) {
    return extent.first_tile + static_cast<int>(part * extent.tiles() / count);
  };

  // Neighbouring blocks share their way to L2, so a few pieces are spread over the grid.
  const int pieces = schedule.shape.rows * splits;
  const int64_t span = max(pieces, min(schedule.workers, schedule.shape.lone_workers()));
  for (int part = 0; part < splits; ++part) {
    const int index = row * splits + part;
    const int next = index + schedule.workers;
    schedule.pieces[index * span / pieces] = {.row = part < count ? row : kNone,
                                              .first_tile = edge(part),
                                              .end_tile = edge(part + 1),
                                              .length = extent.length,
                                              .slot = count > 1 ? index : kNone,
                                              .next = next < pieces ? next : kNone,
                                              .first_slot = row * splits,
                                              .slots = count};
  }
  request_merge(schedule, {row, row * splits, count});
}

// A row's stretch of the line is the cost of starting it, in tiles, and then its tiles.
__device__ inline int64_t cost_of(const Schedule& schedule, RowExtent extent) {
  return start_tiles(schedule.shape) + max(extent.tiles(), 1);
}

// Worker w owns the line from w * quota, and this row begins at `start`.
__device__ inline void deal(const Schedule& schedule, int row, RowExtent extent, int64_t start,
                            int64_t quota) {
  const int64_t tiles_start = start + start_tiles(schedule.shape);
  const int64_t end = start + cost_of(schedule, extent);
  const int first = static_cast<int>(tiles_start / quota);
  const int last = static_cast<int>((end - 1) / quota);
  const bool follows_a_row = start > first * quota;
  const bool leads_a_row =
      row + 1 < schedule.shape.rows && (end + start_tiles(schedule.shape)) / quota == last;
  const auto edge = [&](int worker) {
    const int64_t tile =
        min(max(worker * quota - tiles_start, int64_t{0}), int64_t{extent.tiles()});
    return extent.first_tile + static_cast<int>(tile);
  };
  for (int worker = first; worker <= last; ++worker) {
    const int index = worker == first && follows_a_row ? schedule.workers + row : worker;
    schedule.pieces[index] = {
        .row = row,
        .first_tile = edge(worker),
        .end_tile = edge(worker + 1),
        .length = extent.length,
        .slot = first < last ? row + worker : kNone,
        .next = worker == last && leads_a_row ? schedule.workers + row + 1 : kNone,
        .first_slot = row + first,
        .slots = last - first + 1};
  }
  request_merge(schedule, {row, row + first, last - first + 1});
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
      deal(schedule, row, extent, start, estimate.quota());
    } else {
      cut_uniformly(schedule, row, extent, splits, longest);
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

}  // namespace kvgate::kernels::hopper
