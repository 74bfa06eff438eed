// How split-KV work is shared out. A row is a run of tiles that one set of queries attends to, such
// as a request, or a request and KV head. A piece is a part of a row, and a worker is a block (or a
// team of blocks) that runs a chain of pieces. planner.cuh fills a schedule; merge.cuh ends a run.
#pragma once

#include <cstddef>
#include <cstdint>

// The namespace keeps these apart from the plain kernels' types of the same names.
namespace kvgate::kernels::inline split {

inline constexpr int kNone = -1;

// Worker w starts with piece w.
struct alignas(16) Piece {
  int row;  // kNone: nothing to do here, but `next` still counts.
  int first_tile;
  int end_tile;    // A row with no tiles has one piece, which must write its empty result.
  int length;      // As the planner was told, to save a dependent load.
  int slot;        // Of the partial result; kNone if this is the whole row.
  int next;        // The worker's next piece, or kNone.
  int first_slot;  // With `slots`, those of the whole row, for a kernel that merges by itself.
  int slots;
};

// A row whose partial results are in `slots` consecutive slots.
struct alignas(16) SplitRow {
  int row;
  int first_slot;
  int slots;
};

struct alignas(16) MergeSummary {
  int split_rows;
  int most_slots;  // Of any one row.
};

// A model of a kernel's time, in microseconds, by which the planner chooses among its cuts.
struct Costs {
  float tile = 1;      // A worker's time for a tile, while memory has bandwidth to spare.
  float crowding = 1;  // Its factor when two workers share a multiprocessor, if they ever do.
  float bus = 0;       // A tile's share of the time of all workers together, when it has none.
  float piece = 1;     // To start and end a piece.
  float split = 0;     // Once, if any row is split.
  float slot = 0;      // For each partial result.
  float depth = 0;     // For each partial result of the row that has most.
};

// What is known without reading device memory.
struct WorkShape {
  int rows = 0;
  std::int64_t most_tiles = 0;  // Of any one row.
  int queries = 0;              // Per row.
  int width = 0;                // Values per query in the output: a power of two, from 64.
  int resident_workers = 0;     // How many the GPU runs at once.
  Costs costs;
  int forced_splits = 0;   // 0 is automatic. No row gets more pieces than it has tiles.
  bool persistent = true;  // Otherwise each piece has a worker of its own.
  bool all_merge = false;  // Workers that have no piece still have a part in the merge.
  // Whole rows get a slot too, and split_rows has every row, in order.
  bool keeps_partials = false;

  // Up to this many workers have multiprocessors to themselves.
  constexpr int lone_workers() const {
    return costs.crowding > 1 ? resident_workers / 2 : resident_workers;
  }
};

// Sizes and places within a workspace, which depend on the shape alone and so suit a graph.
struct Schedule {
  // `workspace` is aligned to 256 bytes, and may be null if only the sizes are wanted.
  Schedule(const WorkShape& shape, void* workspace);

  // If not, there is no need to launch the merge.
  bool may_split() const { return slots > 0; }

  WorkShape shape;
  int splits;     // The most pieces per row, unless the planner deals tiles evenly.
  bool may_deal;  // Whether it may.
  int workers;    // To launch.
  int slots;
  std::size_t workspace_bytes = 0;

  Piece* pieces;
  MergeSummary* summary;
  std::uint32_t* finished_blocks;  // The barrier of merge_in_grid().
  SplitRow* split_rows;
  float* partial_lse;  // [queries, slots], in base 2; -inf where no key was seen.
  float* partial_out;  // [slots, queries, width], normalised; 0 where no key was seen.
};

}  // namespace kvgate::kernels::inline split
