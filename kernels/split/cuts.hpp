// The two ways of cutting a row into pieces. Each writes the row's pieces into the schedule, and
// returns the slots that they fill.
#pragma once

#include <cstdint>

#include "common/portable.hpp"
#include "split/estimate.hpp"
#include "split/schedule.hpp"

namespace kvgate::kernels::inline split {

struct RowExtent {
  int first_tile;
  int end_tile;
  int length;

  KVGATE_PORTABLE int tiles() const { return end_tile - first_tile; }
};

// Each third of the workers begins at another of its rounds. A prefill chunk's rows, which are
// bound by math, then run beside the decodes, which are bound by memory.
KVGATE_PORTABLE int staggered(int index, int pieces, int workers) {
  constexpr int kGroups = 3;
  const int worker = index % workers;
  const int rounds = (pieces - worker + workers - 1) / workers;
  const int shift = worker * kGroups / workers * rounds / kGroups;
  return (index / workers + shift) % rounds * workers + worker;
}

// Each row has room for `splits` pieces, which go round the workers.
KVGATE_PORTABLE SplitRow cut_uniformly(const Schedule& schedule, int row, RowExtent extent,
                                       int splits, int longest) {
  // Unless the count is forced, take the fewest pieces that are no longer than the longest row's.
  const int tiles = larger(extent.tiles(), 1);
  const int count = schedule.shape.forced_splits > 0
                        ? smaller(splits, tiles)
                        : static_cast<int>(divide_up(tiles, divide_up(longest, splits)));
  const auto edge = [&](int64_t part) {
    return extent.first_tile + static_cast<int>(part * extent.tiles() / count);
  };

  // Neighbouring blocks share their way to L2, so a few pieces are spread over the grid.
  const int pieces = schedule.shape.rows * splits;
  const int64_t span = larger(pieces, smaller(schedule.workers, schedule.shape.lone_workers()));
  for (int part = 0; part < splits; ++part) {
    const int index = row * splits + part;
    const int place = staggered(index, pieces, schedule.workers);
    const int next = place + schedule.workers;
    schedule.pieces[place * span / pieces] = {
        .row = part < count ? row : kNone,
        .first_tile = edge(part),
        .end_tile = edge(part + 1),
        .length = extent.length,
        .slot = count > 1 || schedule.shape.keeps_partials ? index : kNone,
        .next = next < pieces ? next : kNone,
        .first_slot = row * splits,
        .slots = count};
  }
  return {row, row * splits, count};
}

// A row's stretch of the line is the cost of starting it, in tiles, and then its tiles.
KVGATE_PORTABLE int64_t cost_of(const Schedule& schedule, RowExtent extent) {
  return start_tiles(schedule.shape) + larger(extent.tiles(), 1);
}

// Worker w owns the line from w * quota, and this row begins at `start`.
KVGATE_PORTABLE SplitRow deal(const Schedule& schedule, int row, RowExtent extent, int64_t start,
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
        smaller(int64_t{extent.tiles()}, larger(worker * quota - tiles_start, int64_t{0}));
    return extent.first_tile + static_cast<int>(tile);
  };
  for (int worker = first; worker <= last; ++worker) {
    const int index = worker == first && follows_a_row ? schedule.workers + row : worker;
    schedule.pieces[index] = {
        .row = row,
        .first_tile = edge(worker),
        .end_tile = edge(worker + 1),
        .length = extent.length,
        .slot = first < last || schedule.shape.keeps_partials ? row + worker : kNone,
        .next = worker == last && leads_a_row ? schedule.workers + row + 1 : kNone,
        .first_slot = row + first,
        .slots = last - first + 1};
  }
  return {row, row + first, last - first + 1};
}

}  // namespace kvgate::kernels::inline split
