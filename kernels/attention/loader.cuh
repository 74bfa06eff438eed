// Streams one warp's tiles of K and V into its ring in shared memory.
#pragma once

#include "attention/config.cuh"

namespace kvgate::kernels::attention {

template <class C>
class Loader {
 public:
  // The tiles begin at `first`, `first + stride` and so on. Starts to read their table entries.
  // If they are parts of larger tiles, `lead` keys into them, each of those is filled to its end.
  __device__ Loader(const Params& params, const Segment& segment, int kv_head, int first,
                    int stride, int lead = 0)
      : args_(params.args),
        page_size_(params.page_size),
        entries_(args_.table.row(segment.request)),
        kv_head_(kv_head),
        next_(first),
        stride_(stride),
        lead_(lead),
        end_(segment.end) {
#pragma unroll
    for (int i = 0; i < C::kStages; ++i) ahead_[i] = look_up(first + i * stride);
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
    ahead_[0] = look_up(next_ + stride_);
    copy(stage, place);
  }

 private:
  // Where this lane's key of a tile is.
  struct Place {
    int k_page = 0;
    int v_page = 0;
    int token = 0;
  };

  __device__ Place look_up(int first) const {
    const int key = first + lane_index() % C::kKeys;
    if (key >= end_) return {};
    const int32_t* entry = entries_ + page_size_.quotient(key);
    return {__ldg(entry), __ldg(entry + args_.table.v_offset), page_size_.remainder(key)};
  }

  __device__ int token_of(int first) const {
    const int key = first + lane_index() % C::kKeys;
    return key < end_ ? page_size_.remainder(key) : 0;
  }

  __device__ const char* row(const Cache& cache, int page, int token) const {
    return static_cast<const char*>(cache.data) +
           cache.offset(page, token, kv_head_) * C::kElementBytes;
  }

  // Past the last tile this commits an empty group, which keeps the count of groups regular.
  __device__ void copy(uint32_t stage, const Place& place) {
    if (const int keys = end_ - next_; keys + lead_ > 0) {
      // The largest heads leave no register to keep it in.
      const int token = C::kDim == 512 ? token_of(next_) : place.token;
      C::Tile::gather(stage, row(args_.k, place.k_page, token), keys);
      C::Tile::gather(stage + C::Tile::kBytes, row(args_.v, place.v_page, token), keys);
    }
    commit_async_copies();
    next_ += stride_;
  }

  const AttentionArgs& args_;
  const Divisor& page_size_;
  const int32_t* entries_;
  int kv_head_;
  int next_;
  int stride_;
  int lead_;
  int end_;
  Place ahead_[C::kStages];
};

}  // namespace kvgate::kernels::attention
