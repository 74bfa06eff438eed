// The loader for a 16-bit cache whose pages hold whole groups. The copy engine does the work, so
// the summers drive it, and the registers of a fourth warpgroup go to the scorer.
#pragma once

#include "hopper/mla/pipeline.cuh"

namespace kvgate::kernels::hopper::mla {

// Each warp of the summers copies one group of every tile. The blocks of a cluster take turns.
class TmaFeeder {
 public:
  template <class Pipeline>
  __device__ TmaFeeder(const Params& params, Pipeline& pipeline)
      : params_(params), group_(warp_index()), next_piece_(first_piece(params)) {
    advance<false>();
#pragma unroll 1
    for (typename Pipeline::Position at; at.parity == 0 && has_tile(); at.advance()) {
      copy(pipeline, at);
      advance<false>();
    }
  }

  // Once this warp has freed the stage.
  template <class Pipeline>
  __device__ void refill(Pipeline& pipeline, typename Pipeline::Position at) {
    if (!has_tile()) return;
    if (takes_part()) pipeline.freed[at.stage].wait(at.parity);
    copy(pipeline, at);
    advance<true>();
  }

 private:
  static_assert(kSummers * kGroupWarps * kGroupRows == kTileKeys);

  __device__ bool has_tile() const { return tile_ * kTileKeys < end_; }
  __device__ bool takes_part() const {
    return params_.cluster == 1 || group_ % 2 == blockIdx.x % 2;
  }
  __device__ int first_key(int tile) const { return tile * kTileKeys + group_ * kGroupRows; }

  template <bool kPrefetchesQueries>
  __device__ void advance() {
    bool looks_up = ++tile_ % kWarpSize == 0;
    while (!has_tile() && next_piece_ != kNone) {
      const Piece piece = params_.schedule.pieces[next_piece_];
      next_piece_ = piece.next;
      if (piece.row == kNone) continue;
      row_ = piece.row;
      tile_ = piece.first_tile;
      end_ = min(piece.end_tile * kTileKeys, piece.length);
      looks_up = true;
      if constexpr (kPrefetchesQueries) prefetch_queries(params_, row_, group_, kSummers * kGroupWarps);
    }
    if (!looks_up || !has_tile()) return;
    const int key = first_key(tile_ - tile_ % kWarpSize + lane_index());
    pages_ = key < end_ ? __ldg(params_.args.table.row(row_) + params_.by_page.quotient(key)) : 0;
  }

  // By the coordinates that make_cache_map() explains. Keys past the end arrive as zeros.
  template <class Pipeline>
  __device__ void copy(Pipeline& pipeline, typename Pipeline::Position at) const {
    if (!takes_part()) return;
    const int page = __shfl_sync(kAllLanes, pages_, tile_ % kWarpSize);
    const int offset = params_.by_page.remainder(first_key(tile_));
    const int keys = min(max(end_ - first_key(tile_), 0), kGroupRows);
    if (elect_lane()) {
      if (group_ < params_.cluster) pipeline.loaded[at.stage].arrive_expecting(kTileBytes);
      copy_box_to_cluster(pipeline.tile(at) + group_ * kGroupBytes, params_.cache_map,
                          {0, kGroupRows - keys, 0, offset + keys, page}, pipeline.loaded[at.stage],
                          params_.cluster,
                          params_.team == params_.cluster ? Eviction::first : Eviction::normal);
    }
    __syncwarp();
  }

  const Params& params_;
  int group_;
  int next_piece_;
  int row_ = 0;
  int tile_ = 0;
  int end_ = 0;    // Of the piece's keys.
  int pages_ = 0;  // Each lane holds the group's page in one of 32 tiles.
};

struct TmaLoader {
  using Feeder = TmaFeeder;
  static constexpr int kRegisters = 0;
  static constexpr int kArrivals = 1;
  static constexpr bool kGathers = false;
  static constexpr float kTileFactor = 1.0f;
};

}  // namespace kvgate::kernels::hopper::mla
