// The loader for a 16-bit cache whose pages hold whole groups. The copy engine does the work, so
// one warp of a summer drives it, and the registers of a fourth warpgroup go to the scorer.
#pragma once

#include "hopper/mla/pipeline.cuh"

namespace kvgate::kernels::hopper::mla {

// Has a lane for each group of the next tile to copy, and one for each of a later tile to prefetch.
// The blocks of a cluster take turns at the groups.
class TmaFeeder {
 public:
  template <class Pipeline>
  __device__ TmaFeeder(const Params& params, Pipeline& pipeline, bool active) : params_(params) {
    next_piece_ = active ? first_piece(params) : kNone;
    advance();
    for (typename Pipeline::Position at; at.parity == 0 && has_tile(); at.advance()) {
      copy(pipeline, at);
      advance();
    }
  }

  // Once this warp has freed the stage.
  template <class Pipeline>
  __device__ void refill(Pipeline& pipeline, typename Pipeline::Position at) {
    if (!has_tile()) return;
    pipeline.freed[at.stage].wait(at.parity);
    copy(pipeline, at);
    advance();
  }

 private:
  static constexpr int kGroups = kTileKeys / kGroupRows;

  __device__ bool has_tile() const { return position_ < end_; }
  __device__ bool prefetches() const { return lane_index() >= kGroups; }
  __device__ bool takes_part() const {
    return lane_index() < (params_.tune.prefetch > 0 ? 2 : 1) * kGroups &&
           (params_.cluster == 1 || lane_index() % 2 == blockIdx.x % 2);
  }
  __device__ int first_key() const {
    return position_ + lane_index() % kGroups * kGroupRows +
           (prefetches() ? params_.tune.prefetch * kTileKeys : 0);
  }
  __device__ int keys() const { return min(max(end_ - first_key(), 0), kGroupRows); }

  // The page is not needed before the next copy, which hides the table's latency.
  __device__ void advance() {
    position_ += kTileKeys;
    while (!has_tile() && next_piece_ != kNone) {
      const Piece piece = params_.schedule.pieces[next_piece_];
      next_piece_ = piece.next;
      if (piece.row == kNone) continue;
      pages_ = params_.args.table.row(piece.row);
      position_ = piece.first_tile * kTileKeys;
      end_ = min(piece.end_tile * kTileKeys, piece.length);
    }
    page_ = 0;
    if (takes_part() && keys() > 0) page_ = __ldg(pages_ + params_.by_page.quotient(first_key()));
  }

  // By the coordinates that make_cache_map() explains. Keys past the end arrive as zeros.
  template <class Pipeline>
  __device__ void copy(Pipeline& pipeline, typename Pipeline::Position at) const {
    const AttentionArgs& args = params_.args;
    const int offset = params_.by_page.remainder(first_key());
    if (lane_index() == 0) pipeline.loaded[at.stage].arrive_expecting(kTileBytes);
    __syncwarp();
    if (takes_part() && !prefetches()) {
      const bool read_once = params_.team == params_.cluster && params_.tune.evict != 0;
      copy_box_to_cluster(pipeline.tile(at) + lane_index() * kGroupBytes, params_.cache_map,
                          {0, kGroupRows - keys(), 0, offset + keys(), page_},
                          pipeline.loaded[at.stage], params_.cluster,
                          read_once ? Eviction::first : Eviction::normal);
    }
    __syncwarp();
    if (takes_part() && prefetches() && keys() > 0) {
      prefetch_bulk_to_l2(
          static_cast<const uint16_t*>(args.k.data) + args.k.offset(page_, offset, 0),
          keys() * (kGroupBytes / kGroupRows));
    }
    __syncwarp();
  }

  const Params& params_;
  const int32_t* pages_ = nullptr;
  int next_piece_;
  int position_ = 0;  // The tile's first key.
  int end_ = 0;
  int page_;
};

struct TmaLoader {
  using Feeder = TmaFeeder;
  static constexpr int kRegisters = 0;
  static constexpr int kArrivals = 1;
  static constexpr bool kGathers = false;
  static constexpr float kTileFactor = 1.0f;
};

}  // namespace kvgate::kernels::hopper::mla
