// Drives the copy engine from the summers: each of their warps copies one group of every tile. That
// spares a loading warpgroup, whose registers the math needs.
#pragma once

#include "hopper/mla/pipeline.cuh"

namespace kvgate::kernels::hopper::mla {

// Where a warp is in its block's chain of pieces.
struct Cursor {
  __device__ bool has_tile() const { return tile * kTileKeys < end; }
  __device__ int first_key(int of_tile) const { return of_tile * kTileKeys + group * kGroupRows; }

  int group;
  int row = 0;
  int tile = 0;
  int end = 0;  // Of the piece's keys.
};

// A Copier reads the table for kLookupTiles tiles at once, and copies a group. With kFeedsQueries,
// each piece's queries take a stage before its first tile.
template <class Copier, bool kFeedsQueries>
class Feeder {
 public:
  template <class Pipeline>
  __device__ Feeder(const Params& params, Pipeline& pipeline)
      : params_(params), cursor_{warp_index()}, next_piece_(first_piece(params)) {
    advance<false>();
#pragma unroll 1
    for (typename Pipeline::Position at; at.parity == 0 && cursor_.has_tile(); at.advance()) {
      fill<false>(pipeline, at);
    }
  }

  // Once this warp has freed the stage.
  template <class Pipeline>
  __device__ void refill(Pipeline& pipeline, typename Pipeline::Position at) {
    if (!cursor_.has_tile()) return;
    pipeline.freed[at.stage].wait(at.parity);
    fill<!kFeedsQueries>(pipeline, at);
  }

 private:
  static_assert(kSummerWarps * kGroupRows == kTileKeys);

  template <bool kPrefetchesQueries, class Pipeline>
  __device__ void fill(Pipeline& pipeline, typename Pipeline::Position at) {
    if (queries_are_next_) {
      copy_queries(pipeline.tile(at), pipeline.loaded[at.stage]);
      queries_are_next_ = false;
    } else {
      copier_.copy(params_, cursor_, pipeline.tile(at), pipeline.loaded[at.stage]);
      advance<kPrefetchesQueries>();
    }
    __syncwarp();
  }

  template <bool kPrefetchesQueries>
  __device__ void advance() {
    bool looks_up = ++cursor_.tile % Copier::kLookupTiles == 0;
    while (!cursor_.has_tile() && next_piece_ != kNone) {
      const Piece piece = params_.schedule.pieces[next_piece_];
      next_piece_ = piece.next;
      if (piece.row == kNone) continue;
      cursor_.row = piece.row;
      cursor_.tile = piece.first_tile;
      cursor_.end = min(piece.end_tile * kTileKeys, piece.length);
      looks_up = true;
      queries_are_next_ = kFeedsQueries;
      if constexpr (kPrefetchesQueries)
        prefetch_queries(params_, piece.row, cursor_.group, kSummerWarps);
    }
    if (looks_up && cursor_.has_tile()) copier_.look_up(params_, cursor_);
  }

  // Row r of a group is rotated by r chunks, so that reading a column meets no bank twice. A query
  // that does not exist repeats the row's first.
  __device__ void copy_queries(uint32_t tile, Mbarrier& loaded) const {
    if (lane_index() == 0) loaded.arrive_expecting(kGroupBytes);
    __syncwarp();
    const int index = cursor_.group * kGroupRows + lane_index() % kGroupRows;
    const auto* from = BlockQuery(params_, cursor_.row, index).query.in<uint16_t>(params_.args.q);
    const int rotation = index % kGroupRows * kChunkBytes;
    const bool wraps = lane_index() >= kGroupRows;
    const int first = wraps ? kRowBytes - rotation : 0;
    const int bytes = wraps ? rotation : kRowBytes - rotation;
    if (lane_index() < 2 * kGroupRows && bytes > 0) {
      copy_bulk(tile + index * kRowBytes + (wraps ? 0 : rotation), from + first / 2, bytes, loaded,
                Eviction::normal);
    }
  }

  const Params& params_;
  Cursor cursor_;
  int next_piece_;
  bool queries_are_next_ = false;
  Copier copier_;
};

}  // namespace kvgate::kernels::hopper::mla
