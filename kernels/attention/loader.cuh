// Streams one warp's tiles of K and V into its ring in shared memory.
#pragma once

#include "attention/selection.cuh"

namespace kvgate::kernels::attention {

// Keys stay in L2 if other blocks read them too: those with the row's other queries, or the other
// runs of a prefill chunk.
__device__ inline Eviction eviction_of(const Params& params, const TokenRun& row) {
  const bool in_chunk =
      params.rows.are_runs && (row.later > 0 || 2 * row.tokens.count > params.rows.tokens);
  return in_chunk || params.rows.query_blocks > 1 ? Eviction::normal : Eviction::first;
}

template <class C>
class Loader {
 public:
  // The tiles begin at `first`, `first + stride` and so on. Starts to read their table entries.
  // If they are parts of larger tiles, `lead` keys into them, each of those is filled to its end.
  __device__ Loader(const Params& params, const Piece& piece, const Segment& segment, int kv_head,
                    int first, int stride, int lead = 0, Eviction eviction = Eviction::first)
      : params_(params),
        piece_(piece),
        entries_(params.args.table.row(segment.request)),
        kv_head_(kv_head),
        next_(first),
        stride_(stride),
        lead_(lead),
        end_(segment.end),
        eviction_(eviction) {
    look_up<C::kStages>(first);
  }

  // Queues the first tiles, leaving one stage free.
  __device__ void fill(uint32_t ring) {
#pragma unroll 1
    for (int stage = 0; stage < C::kStages - 1; ++stage) {
      copy(ring + stage * C::kStageBytes, ahead_[0]);
#pragma unroll
      for (int i = 0; i < C::kStages - 1; ++i) ahead_[i] = ahead_[i + 1];
    }
  }

  // Queues the next tile. The entries of the one after go first, so as not to wait behind it.
  __device__ void refill(uint32_t stage) {
    const Place place = ahead_[0];
    look_up<1>(next_ + stride_);
    __syncwarp();  // Or the compiler moves that load.
    copy(stage, place);
  }

 private:
  // Where this lane's key of a tile is.
  struct Place {
    int k_page = kNone;
    int v_page = 0;
    int token = 0;
  };

  // The largest heads leave no registers for a second way of copying.
  __device__ bool by_chunks() const { return C::kDim < 512 && params_.chunks.suffice; }

  // For kTiles tiles, from the one that begins at `first`.
  template <int kTiles>
  __device__ void look_up(int first) {
    int keys[kTiles];
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      const int key = first + i * stride_ + lane_index() % C::kKeys;
      keys[i] = key < end_ ? key : kNone;
    }
    if (selects<C>(params_)) {
#pragma unroll
      for (int& key : keys)
        key = key == kNone ? kNone : selected_position(params_, piece_, kv_head_, key);
    }
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      const int32_t* entry = entries_ + params_.page_size.quotient(max(keys[i], 0));
      const bool exists = keys[i] != kNone;
      ahead_[i] = {exists ? __ldca(entry) : kNone,
                   exists && !by_chunks() ? __ldca(entry + params_.args.table.v_offset) : 0,
                   params_.page_size.remainder(max(keys[i], 0))};
    }
  }

  __device__ int token_of(int first) const {
    const int key = first + lane_index() % C::kKeys;
    return params_.page_size.remainder(key);
  }

  __device__ const char* row(const Cache& cache, int page, int token) const {
    return static_cast<const char*>(cache.data) +
           cache.offset(page, token, kv_head_) * C::kElementBytes;
  }

  __device__ void copy_by_chunks(uint32_t stage, int page, int token) const {
    constexpr uint32_t kNoRow = ~0U;
    const ChunkStrides& strides = params_.chunks;
    const uint32_t own =
        page == kNone ? kNoRow
                      : page * strides.page + token * strides.token + kv_head_ * strides.head;
    const auto* k = static_cast<const uint4*>(strides.k);
    const auto* v = static_cast<const uint4*>(strides.v);
#pragma unroll
    for (int i = 0; i < C::Tile::kLaneRows; ++i) {
      const uint32_t row = __shfl_sync(kAllLanes, own, C::Tile::lane_row(i));
      const uint32_t chunk = row + C::Tile::lane_chunk();
      C::Tile::copy_lane_row(stage, i, reinterpret_cast<const char*>(k + chunk), row != kNoRow,
                             eviction_);
      C::ValueTile::copy_lane_row(stage + C::Tile::kBytes, i,
                                  reinterpret_cast<const char*>(v + chunk), row != kNoRow,
                                  eviction_);
    }
  }

  // Past the last tile this commits an empty group, which keeps the count of groups regular.
  __device__ void copy(uint32_t stage, const Place& place) {
    if (next_ - lead_ < end_) {
      // The largest heads leave no register to keep it in.
      const int token = C::kDim == 512 ? token_of(next_) : place.token;
      stage = in_each_lane(stage);
      if (by_chunks()) {
        copy_by_chunks(stage, place.k_page, token);
      } else {
        const uint32_t keys = __ballot_sync(kAllLanes, place.k_page != kNone);
        C::Tile::gather(stage, row(params_.args.k, place.k_page, token), keys, eviction_);
        C::ValueTile::gather(stage + C::Tile::kBytes, row(params_.args.v, place.v_page, token),
                             keys, eviction_);
      }
    }
    commit_async_copies();
    next_ += stride_;
  }

  const Params& params_;
  const Piece& piece_;
  const int32_t* entries_;
  int kv_head_;
  int next_;
  int stride_;
  int lead_;
  int end_;
  Eviction eviction_;
  Place ahead_[C::kStages];
};

}  // namespace kvgate::kernels::attention
