// What the logits kernels share. A warp takes a tile of keys, of which each lane ends with one.
#pragma once

#include <cuda_bf16.h>

#include <cstddef>
#include <utility>

#include "common/logits.hpp"
#include "gpu/row_tile.cuh"
#include "split/divisor.hpp"

namespace kvgate::kernels::logits {

inline constexpr int kTileKeys = kWarpSize;

template <int kDim>
struct Stage {
  using Tile = RowTile<kTileKeys, kDim>;

  char keys[Tile::kBytes];
  float scales[kTileKeys];
};

// Streams one warp's tiles of keys and scales into its stage.
template <int kDim, int kWarps>
class Loader {
 public:
  static constexpr int kStride = kWarps * kTileKeys;

  // Starts to read the table entries of the first tile.
  __device__ Loader(const LogitsArgs& args, const Divisor& page_size, int request, int first,
                    int end, Stage<kDim>& stage)
      : args_(args),
        page_size_(page_size),
        entries_(args.pages(request)),
        tile_(in_each_lane(shared_address(stage.keys))),
        next_(first),
        end_(end),
        page_(look_up(first)) {}

  // Queues the next tile. The entries of the one after go first, so as not to wait behind it.
  __device__ void refill() {
    const LogitsArgs& args = args_;
    const int page_id = std::exchange(page_, look_up(next_ + kStride));
    if (const int keys = end_ - next_; keys > 0) {
      const auto* page = reinterpret_cast<const char*>(args.page(page_id));
      const int token = page_size_.remainder(next_ + lane_index());
      const char* row = page + token * kDim;
      const uint32_t valid = ~0U >> max(kTileKeys - keys, 0);
      if (args.page_stride % kChunkBytes != 0) {
        Stage<kDim>::Tile::gather_words(tile_, row, valid);
      } else if (args.page_size % kTileKeys == 0 && keys >= kTileKeys) {
        Stage<kDim>::Tile::copy_run(tile_, row - lane_index() * kDim);
      } else {
        Stage<kDim>::Tile::gather(tile_, row, valid);
      }
      stream_word_async(tile_ + offsetof(Stage<kDim>, scales) + lane_index() * sizeof(float),
                        page + args.page_size * kDim + token * sizeof(float), lane_index() < keys);
    }
    commit_async_copies();
    next_ += kStride;
  }

 private:
  __device__ int look_up(int first) const {
    const int key = first + lane_index();
    return key < end_ ? __ldg(entries_ + page_size_.quotient(key)) : 0;
  }

  const LogitsArgs& args_;
  const Divisor& page_size_;
  const int32_t* entries_;
  uint32_t tile_;
  int next_;
  int end_;
  int page_;  // Of this lane's key in the next tile.
};

// Two lanes each hold a part of two sums. The lower lane gets the first sum, the upper the second.
__device__ inline float add_across(float2 parts, int distance) {
  const bool upper = (lane_index() & distance) != 0;
  return (upper ? parts.y : parts.x) +
         __shfl_xor_sync(kAllLanes, upper ? parts.x : parts.y, distance);
}

__device__ inline void store_logit(const LogitsArgs& args, int64_t offset, float logit) {
  if (args.logits_dtype == KVGATE_F32) {
    static_cast<float*>(args.logits)[offset] = logit;
  } else {
    static_cast<__nv_bfloat16*>(args.logits)[offset] = __float2bfloat16(logit);
  }
}

}  // namespace kvgate::kernels::logits
