// The loaders that find each key by itself: for sparse lists, any page size, and FP8 caches.
#pragma once

#include "hopper/common/convert.cuh"
#include "hopper/mla/pipeline.cuh"

namespace kvgate::kernels::hopper::mla {

inline constexpr int kWarpKeys = kTileKeys / kGroupWarps;

// Read in place of a missing key, which spares the loads a condition.
static __device__ const uint4 kZeroKey[kGroupBytes / kGroupRows / kChunkBytes] = {};

// Walks a piece's tiles for one warp, which loads 16 keys of each. The lower lanes look those up;
// the upper lanes look up those of a later tile, and prefetch them.
template <int kKeyBytes, int kStrideUnit>
class KeyFinder {
 public:
  __device__ KeyFinder(const Params& params, const Piece& piece)
      : args_(params.args),
        list_(list_of(args_, piece.row)),
        end_(min(piece.end_tile * kTileKeys, piece.length)),
        position_((piece.first_tile + lane_index() / kWarpKeys * params.tune.v[5]) * kTileKeys +
                  warp_in_group() * kWarpKeys + lane_index() % kWarpKeys),
        prefetches_(params.tune.v[5] > 0) {
    read_entry();
  }

  // Moves to the first tile, then to each next one. The list is read a tile ahead of its use.
  __device__ void advance() {
    const unsigned page_size = args_.table.page_size;
    const unsigned slot = args_.sparse ? entry_ : position_;
    const int page = args_.sparse ? slot / page_size : entry_;
    key_ = reinterpret_cast<const char*>(kZeroKey);
    if (entry_ >= 0) {
      key_ = static_cast<const char*>(args_.k.data) +
             args_.k.offset(page, slot % page_size, 0) * kStrideUnit;
      if (prefetches_ && lane_index() >= kWarpKeys) prefetch_to_l2(key_, kKeyBytes);
    }
    position_ += kTileKeys;
    read_entry();
  }

  // The whole warp calls this, each lane for any of the 16.
  __device__ const uint4* key(int index) const {
    return reinterpret_cast<const uint4*>(
        __shfl_sync(kAllLanes, reinterpret_cast<uintptr_t>(key_), index));
  }

 private:
  __device__ void read_entry() {
    const unsigned index = args_.sparse ? position_ : position_ / args_.table.page_size;
    entry_ = position_ < end_ ? __ldg(list_ + index) : kNone;
  }

  const AttentionArgs& args_;
  const int32_t* list_;
  unsigned end_;
  unsigned position_;
  bool prefetches_;
  int entry_;
  const char* key_;
};

// 16-bit keys go straight to shared memory, eight lanes to a key.
struct GatherLoader {
  static constexpr int kRegisters = 56;
  static constexpr int kArrivals = kWarpgroupSize;
  static constexpr bool kGathers = true;
  static constexpr float kTileFactor = 1.0f;

  template <class Pipeline>
  static __device__ void run(const Params& params, Pipeline& pipeline) {
    constexpr int kLanes = kBlockColumns / kChunkColumns;
    const int chunk = lane_index() % kLanes;
    typename Pipeline::Position at;
    for_each_piece(params, [&](const Piece& piece) {
      KeyFinder<kGroupBytes / kGroupRows, 2> finder(params, piece);
      for (int tile = piece.first_tile; tile < piece.end_tile; ++tile, at.advance()) {
        finder.advance();
        pipeline.freed[at.stage].wait(at.parity ^ 1);
#pragma unroll
        for (int first = 0; first < kWarpKeys; first += kWarpSize / kLanes) {
          const int index = first + lane_index() / kLanes;
          const uint4* from = finder.key(index) + chunk;
          const uint32_t to =
              pipeline.tile(at) + chunk_offset(warp_in_group() * kWarpKeys + index, chunk);
#pragma unroll
          for (int block = 0; block < kBlocks; ++block)
            copy_async(to + block * kBlockBytes, from + block * kLanes);
        }
        pipeline.loaded[at.stage].arrive_after_async_copies();
      }
    });
    commit_async_copies();
    wait_async_copies<0>();
  }
};

// A quarter of an FP8 key in registers: 16 values of each block. widen() gives 8 at a time.
template <class Element>
struct E4m3Key {
  static constexpr int kBytes = 576;
  static constexpr int kRegisters = 104;
  static constexpr float kTileFactor = 1.0f;

  __device__ void load(const uint4* key, int quarter) {
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) codes[block] = __ldg(key + 4 * block + quarter);
  }
  __device__ uint4 widen(int block, int half) const {
    const uint2 low = widen_e4m3<Element>(half == 0 ? codes[block].x : codes[block].z);
    const uint2 high = widen_e4m3<Element>(half == 0 ? codes[block].y : codes[block].w);
    return {low.x, low.y, high.x, high.y};
  }

  uint4 codes[kBlocks];
};

// The same for a 656-byte key. One multiplication applies both its scale and kE4m3BitsFactor. So
// that their product cannot overflow, the tile holds the real values divided by kTileFactor.
struct ScaledKey {
  static constexpr int kBytes = 656;
  static constexpr int kRegisters = 136;
  static constexpr float kTileFactor = 0x1p24f;

  __device__ void load(const uint4* key, int quarter) {
    const uint4* tail = key + 4 * kLatentBlocks;
    scales = __ldg(reinterpret_cast<const float4*>(tail));
#pragma unroll
    for (int block = 0; block < kLatentBlocks; ++block)
      codes[block] = __ldg(key + 4 * block + quarter);
#pragma unroll
    for (int half = 0; half < 2; ++half) rope[half] = __ldg(tail + 1 + 2 * quarter + half);
  }
  __device__ uint4 widen(int block, int half) const {
    if (block == kLatentBlocks) return times(rope[half], 1.0f / kTileFactor);
    const uint2 low = e4m3_bits_as_bf16(half == 0 ? codes[block].x : codes[block].z);
    const uint2 high = e4m3_bits_as_bf16(half == 0 ? codes[block].y : codes[block].w);
    const float scale[] = {scales.x, scales.y, scales.z, scales.w};
    return times({low.x, low.y, high.x, high.y},
                 scale[block / 2] * (kE4m3BitsFactor / kTileFactor));
  }
  static __device__ uint4 times(uint4 pairs, float factor) {
    const uint32_t both = pack_pair<__nv_bfloat16>(factor, factor);
    return {multiply_bf16_pairs(pairs.x, both), multiply_bf16_pairs(pairs.y, both),
            multiply_bf16_pairs(pairs.z, both), multiply_bf16_pairs(pairs.w, both)};
  }

  uint4 codes[kLatentBlocks];
  float4 scales;
  uint4 rope[2];
};

// FP8 keys pass through registers, four lanes to a key, which hold the next tile while they wait.
template <class Key>
struct WideningLoader {
  static constexpr int kRegisters = Key::kRegisters;
  static constexpr int kArrivals = kGroupWarps;
  static constexpr bool kGathers = true;
  static constexpr float kTileFactor = Key::kTileFactor;

  template <class Pipeline>
  static __device__ void run(const Params& params, Pipeline& pipeline) {
    constexpr int kGroups = kWarpKeys / kGroupRows;
    const int row = lane_index() / 4;
    const int quarter = lane_index() % 4;
    typename Pipeline::Position at;
    for_each_piece(params, [&](const Piece& piece) {
      // Load the first tile.
      KeyFinder<Key::kBytes, 1> finder(params, piece);
      Key keys[kGroups];
      finder.advance();
#pragma unroll
      for (int group = 0; group < kGroups; ++group)
        keys[group].load(finder.key(group * kGroupRows + row), quarter);

      // Store each group of a tile, and reuse its registers for the next tile's.
      for (int tile = piece.first_tile; tile < piece.end_tile; ++tile, at.advance()) {
        finder.advance();
        pipeline.freed[at.stage].wait(at.parity ^ 1);
#pragma unroll
        for (int group = 0; group < kGroups; ++group) {
          store(keys[group], pipeline.tile(at) + (warp_in_group() * kGroups + group) * kGroupBytes,
                row, quarter);
          if (group == kGroups - 1) {
            __syncwarp();
            arrive_if(lane_index() == 0, pipeline.loaded[at.stage]);
          }
          keys[group].load(finder.key(group * kGroupRows + row), quarter);
        }
      }
    });
  }

 private:
  static __device__ void store(const Key& key, uint32_t group, int row, int quarter) {
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        store_shared(group + swizzle_128(row, 2 * quarter + half) + block * kBlockBytes,
                     key.widen(block, half));
      }
    }
  }
};

}  // namespace kvgate::kernels::hopper::mla
