// The loader for a 16-bit cache whose pages hold whole groups, each one box of a tensor map. Every
// warp of the summers copies one group of each tile, so a fourth warpgroup's registers are spared.
#pragma once

#include "hopper/mla/operands_16bit.cuh"

namespace kvgate::kernels::hopper::mla {

struct GroupLoader {
  template <class Element, int kQueries>
  using Operands = Operands16<Element, kQueries>;
  static constexpr Loading kLoading = Loading::groups;
  static constexpr int kArrivals = kSummerWarps;
};

// Walks the block's pieces ahead of the math. With kFeedsQueries, each piece's queries take a stage
// before its first tile.
template <bool kFeedsQueries>
class Feeder<GroupLoader, kFeedsQueries> {
 public:
  template <class Pipeline>
  __device__ Feeder(const Params& params, Pipeline& pipeline)
      : params_(params), group_(warp_index()), next_piece_(first_piece(params)) {
    advance();
#pragma unroll 1
    for (typename Pipeline::Position at; at.parity == 0 && has_tile(); at.advance()) {
      fill(pipeline.tile(at), pipeline.loaded[at.stage]);
      if (at.stage == (kFeedsQueries ? 1 : 0) && has_tile()) give_head_start();
    }
  }

  // Once this warp has freed the stage.
  template <class Pipeline>
  __device__ void refill(Pipeline& pipeline, typename Pipeline::Position at) {
    if (!has_tile()) return;
    pipeline.freed[at.stage].wait(at.parity);
    fill(pipeline.tile(at), pipeline.loaded[at.stage]);
  }

 private:
  static_assert(kSummerWarps * kGroupRows == kTileKeys);

  static __device__ void give_head_start() {
    named_barrier_sync(kSummersBarrier, kSummerThreads);
    let_first_tiles_pass(2500);
  }

  __device__ bool has_tile() const { return tile_ * kTileKeys < end_; }
  __device__ int first_key(int tile) const { return tile * kTileKeys + group_ * kGroupRows; }

  __device__ void fill(uint32_t stage, Mbarrier& loaded) {
    if (queries_are_next_) {
      copy_queries(stage, loaded);
      queries_are_next_ = false;
    } else {
      copy_group(stage, loaded);
      advance();
    }
    __syncwarp();
  }

  __device__ void advance() {
    bool looks_up = ++tile_ % kWarpSize == 0;
    while (!has_tile() && next_piece_ != kNone) {
      const Piece piece = params_.opening.pieces[next_piece_];
      next_piece_ = piece.next;
      if (piece.row == kNone) continue;
      row_ = piece.row;
      tile_ = piece.first_tile;
      end_ = min(piece.end_tile * kTileKeys, piece.length);
      looks_up = true;
      queries_are_next_ = kFeedsQueries;
    }
    if (!looks_up || !has_tile()) return;
    const int key = first_key(tile_ - tile_ % kWarpSize + lane_index());
    page_ = key < end_ ? __ldg(pages_of(params_, row_) + params_.by_page.quotient(key)) : 0;
  }

  // The blocks of a pair take turns at the groups. For a group of fewer than 8 keys the box starts
  // before the first row, so it arrives as zeros and then the keys, and the page's tail is not
  // read.
  __device__ void copy_group(uint32_t stage, Mbarrier& loaded) const {
    const int page = __shfl_sync(kAllLanes, page_, tile_ % kWarpSize);
    const int in_page = params_.by_page.remainder(first_key(tile_)) / kGroupRows;
    const int keys = min(max(end_ - first_key(tile_), 0), kGroupRows);
    if (!elect_lane()) return;
    loaded.arrive_expecting(kGroupBytes);
    if (params_.sharers > 1 && group_ % 2 != blockIdx.x % 2) return;
    copy_box_to_cluster(stage + group_ * kGroupBytes, params_.cache_map,
                        {0, keys - kGroupRows, 0, in_page, page}, loaded, params_.sharers,
                        cache_eviction(params_));
  }

  // Row r of a group is rotated by r chunks, so that reading a column meets no bank twice. A query
  // that does not exist repeats the row's first.
  __device__ void copy_queries(uint32_t stage, Mbarrier& loaded) const {
    if (lane_index() == 0) loaded.arrive_expecting(kGroupBytes);
    __syncwarp();
    const int index = group_ * kGroupRows + lane_index() % kGroupRows;
    const auto* from = BlockQuery(params_, row_, index).query.in<uint16_t>(params_.args.q);
    const int rotation = index % kGroupRows * kChunkBytes;
    const bool wraps = lane_index() >= kGroupRows;
    const int first = wraps ? kRowBytes - rotation : 0;
    const int bytes = wraps ? rotation : kRowBytes - rotation;
    if (lane_index() < 2 * kGroupRows && bytes > 0) {
      copy_bulk(stage + index * kRowBytes + (wraps ? 0 : rotation), from + first / 2, bytes, loaded,
                Eviction::normal);
    }
  }

  const Params& params_;
  int group_;
  int next_piece_;
  int row_ = 0;
  int tile_ = 0;
  int end_ = 0;   // Of the piece's keys.
  int page_ = 0;  // Each lane holds the group's page in one of 32 tiles.
  bool queries_are_next_ = false;
};

}  // namespace kvgate::kernels::hopper::mla
