// Fills a schedule on the device, from the rows' lengths. Either every row is cut into the same
// number of pieces, or all rows are laid end to end and each worker is dealt an equal stretch.
#pragma once

#include <cstdint>

#include "common/portable.hpp"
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

// Pieces go round the workers in order.
__device__ inline void cut_uniformly(const Schedule& schedule, int row, RowExtent extent) {
  // Unless the count is forced, take the fewest pieces that are no longer than need be.
  const int tiles = max(extent.tiles(), 1);
  const int count = schedule.shape.forced_splits > 0
                        ? min(schedule.splits, tiles)
                        : static_cast<int>(divide_up(tiles, divide_up(tiles, schedule.splits)));
  const auto edge = [&](int64_t part) {
    return extent.first_tile + static_cast<int>(part * extent.tiles() / count);
  };
  for (int part = 0; part < schedule.splits; ++part) {
    const int index = row * schedule.splits + part;
    const int next = index + schedule.workers;
    schedule.pieces[index] = {.row = part < count ? row : kNone,
                              .first_tile = edge(part),
                              .end_tile = edge(part + 1),
                              .length = extent.length,
                              .slot = count > 1 ? index : kNone,
                              .next = next < schedule.shape.rows * schedule.splits ? next : kNone,
                              .first_slot = row * schedule.splits,
                              .slots = count};
  }
  request_merge(schedule, {row, row * schedule.splits, count});
}

// A row's stretch of the line: the cost of starting it, then its tiles.
__device__ inline int64_t cost_of(const Schedule& schedule, RowExtent extent) {
  return schedule.shape.piece_cost + max(extent.tiles(), 1);
}

// Worker w owns the line from w * quota, and this row begins at `start`.
__device__ inline void deal(const Schedule& schedule, int row, RowExtent extent, int64_t start,
                            int64_t quota) {
  const int64_t tiles_start = start + schedule.shape.piece_cost;
  const int64_t end = start + cost_of(schedule, extent);
  const int first = static_cast<int>(tiles_start / quota);
  const int last = static_cast<int>((end - 1) / quota);
  const bool follows_a_row = start > first * quota;
  const bool leads_a_row =
      row + 1 < schedule.shape.rows && (end + schedule.shape.piece_cost) / quota == last;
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

// Uniform cuts split fewer rows, so they win unless their slowest worker is clearly slower.
__device__ inline bool dealing_pays(const Schedule& schedule, int longest, int64_t quota) {
  const WorkShape& shape = schedule.shape;
  const int64_t rounds = divide_up(shape.rows * schedule.splits, schedule.workers);
  const int64_t uniform = rounds * (divide_up(longest, schedule.splits) + shape.piece_cost);
  return schedule.may_deal &&
         quota + shape.piece_cost + (schedule.splits > 1 ? 0 : shape.split_cost) < uniform;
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
  int longest = 0;
  for (int other = 0; other < min(kThreads, schedule.shape.rows); ++other) {
    if (other == thread) start = total;
    total += costs[other];
    longest = max(longest, longests[other]);
  }

  // Cut them.
  const int64_t quota = divide_up(total, schedule.workers);
  const bool dealing = dealing_pays(schedule, longest, quota);
  for (int row = first_row; row < end_row; ++row) {
    const RowExtent extent = rows.extent(row);
    if (dealing) {
      deal(schedule, row, extent, start, quota);
    } else {
      cut_uniformly(schedule, row, extent);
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
