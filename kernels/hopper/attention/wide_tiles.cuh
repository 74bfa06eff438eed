// The wide kernel's tiles of K and V, as wgmma reads them. Each warp copies its share of the keys.
#pragma once

#include "attention/loader.cuh"
#include "attention/operands.cuh"
#include "gpu/sm90.cuh"
#include "hopper/attention/tuning.hpp"
#include "ptx/sm90/wgmma.cuh"

namespace kvgate::kernels::hopper {

using namespace attention;

template <kvgate_dtype kCacheType, int kHeadDim, int kWarpgroups = 1>
struct WideConfig : Formats<Sm90, kCacheType, kHeadDim> {
  using Base = Formats<Sm90, kCacheType, kHeadDim>;
  static constexpr int kThreads = kWarpgroups * kWarpgroupSize;
  static constexpr int kWarps = kThreads / kWarpSize;
  static constexpr int kQueries = kWarpgroups * kWideQueries;
  static constexpr int kQuerySteps = kQueries / kWarps / 8;

  // Two warpgroups leave registers for four warps of the narrow kernel beside them.
  static constexpr int kRegisters = kWarpgroups == 1 ? 255 : 184;

  static constexpr int kTileKeys = wide_tile_keys(kHeadDim);
  static constexpr int kKeys = kTileKeys / kWarps;  // Of one warp.

  // A 16-bit cache lands where wgmma reads it. FP8 lands in a ring that each warp has to itself.
  using Operands = RowTile<kKeys, 2 * kHeadDim, kTileKeys>;
  static constexpr int kPanelRows = Base::kFp8 ? kKeys : kTileKeys;
  using Tile = Base::template KeyRows<kKeys, kPanelRows>;
  using ValueTile = Base::template ValueRows<kKeys, kPanelRows>;
  static constexpr int kOperandBytes = 2 * (kHeadDim + Base::kValueDim) * kTileKeys;
  static constexpr int kStages = Base::kFp8 ? 4 : 3;
  static constexpr int kStageBytes = Tile::kBytes + ValueTile::kBytes;
  static constexpr int kRingBytes = kStages * kStageBytes;
  static constexpr int kSharedBytes = Base::kFp8 ? kOperandBytes + kWarps * kRingBytes : kRingBytes;
};

// The whole block takes and publishes keys, then values, and so on. It takes while a product runs,
// and publishes once that has ended.
template <class C>
class WideTiles {
 public:
  __device__ WideTiles(const Params& params, const Piece& piece, const Segment& segment,
                       int kv_head)
      : base_(shared_address(&dynamic_shared<char>())),
        part_(base_ + warp_index() * C::kKeys * kSwizzleBytes),
        ring_(C::kFp8 ? base_ + C::kOperandBytes + warp_index() * C::kRingBytes : part_),
        loader_(params, piece, segment, kv_head, segment.begin + warp_index() * C::kKeys,
                C::kTileKeys, warp_index() * C::kKeys, eviction_of(params, segment)) {}

  __device__ void start() { loader_.fill(ring_); }

  __device__ void take_keys() {
    stage_ = stage_ + C::kStageBytes == C::kRingBytes ? 0 : stage_ + C::kStageBytes;
    wait_async_copies<C::kStages - 2>();
    if constexpr (C::kFp8) {
      __syncwarp();
      // Q's dims are in the order in which a lane finds FP8 ones: see for_each_k_operand.
      widen_part<C::kDim>(ring_ + stage_, part_, [](uint2 a, uint2 b, uint2 c, uint2 d) {
        return Chunks{{a.x, b.x, c.x, d.x}, {a.y, b.y, c.y, d.y}};
      });
    }
  }
  __device__ void publish_keys() const { publish(); }

  __device__ void take_values() {
    loader_.refill(ring_ + (stage_ == 0 ? C::kRingBytes : stage_) - C::kStageBytes);
    if constexpr (C::kFp8) {
      widen_part<C::kValueDim>(ring_ + stage_ + C::Tile::kBytes, part_ + C::Operands::kBytes,
                               [](uint2 a, uint2 b, uint2 c, uint2 d) {
                                 return Chunks{{a.x, a.y, b.x, b.y}, {c.x, c.y, d.x, d.y}};
                               });
    }
  }
  __device__ void publish_values() const {
    if constexpr (C::kFp8) publish();
  }

  // 16 dims of all keys, and all dims of 16 keys.
  __device__ Descriptor keys(int step) const {
    return Descriptor(tile()) + (step / 4 * kPanelBytes + step % 4 * 32);
  }
  __device__ Descriptor values(int step) const {
    return Descriptor(tile() + C::Operands::kBytes, 8 * kSwizzleBytes, kPanelBytes) +
           step * 16 * kSwizzleBytes;
  }

 private:
  static constexpr int kSwizzleBytes = 128;
  static constexpr int kPanelBytes = C::kTileKeys * kSwizzleBytes;

  struct Chunks {
    uint4 low, high;
  };

  __device__ uint32_t tile() const { return C::kFp8 ? base_ : base_ + stage_; }

  static __device__ void publish() {
    fence_async_proxy();
    __syncthreads();
  }

  // Eight neighbouring lanes take one chunk of eight rows, and so meet no bank twice.
  template <int kDim>
  static __device__ void widen_part(uint32_t from, uint32_t to, auto arrange) {
    constexpr int kGroups = C::kKeys / 8;
    constexpr int kTurns = kGroups * kDim / kChunkBytes / 4;
    const auto row = [](int turn) { return turn % kGroups * 8 + lane_index() % 8; };
    const auto chunk = [](int turn) { return turn / kGroups * 4 + lane_index() / 8; };
    uint4 codes[kTurns];
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn)
      codes[turn] = load_shared(from + C::Tile::offset(row(turn), chunk(turn)));
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const uint4 c = codes[turn];
      const Chunks wide = arrange(widen<C>(c.x), widen<C>(c.y), widen<C>(c.z), widen<C>(c.w));
      store_shared(to + C::Operands::offset(row(turn), 2 * chunk(turn)), wide.low);
      store_shared(to + C::Operands::offset(row(turn), 2 * chunk(turn) + 1), wide.high);
    }
  }

  uint32_t base_;
  uint32_t part_;  // This warp's first row of the first tile.
  uint32_t ring_;
  uint32_t stage_ = C::kRingBytes - C::kStageBytes;
  Loader<C> loader_;
};

}  // namespace kvgate::kernels::hopper
