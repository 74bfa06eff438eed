// The loaders that find each key by itself: for sparse lists, any page size, and FP8 caches.
#pragma once

#include "hopper/common/convert.cuh"
#include "hopper/mla/pipeline.cuh"

namespace kvgate::kernels::hopper::mla {

inline constexpr int kWarpKeys = kTileKeys / kGroupWarps;

// Read in place of a missing key, which spares the loads a condition.
static __device__ const uint4 kZeroKey[kGroupBytes / kGroupRows / kChunkBytes] = {};

// Walks a piece's tiles for one warp, which loads 16 keys of each. The lower lanes look those up;
// the upper lanes look up those of a later tile, to prefetch them.
template <int kStrideUnit>
class KeyFinder {
 public:
  __device__ KeyFinder(const Params& params, const Piece& piece)
      : params_(params),
        list_(list_of(params, piece.row)),
        end_(min(piece.end_tile * kTileKeys, piece.length)),
        position_((piece.first_tile + lane_index() / kWarpKeys * params.tune.distance) * kTileKeys +
                  warp_in_group() * kWarpKeys + lane_index() % kWarpKeys) {
    read_entry();
  }

  // Moves to the first tile, then to each next one. The list is read a tile ahead of its use.
  __device__ void advance() {
    const int slot = params_.args.sparse ? entry_ : position_;
    const int page = params_.args.sparse ? params_.by_page.quotient(slot) : entry_;
    key_ = reinterpret_cast<const char*>(kZeroKey);
    if (entry_ >= 0) {
      key_ = static_cast<const char*>(params_.args.k.data) +
             params_.args.k.offset(page, params_.by_page.remainder(slot), 0) * kStrideUnit;
    }
    position_ += kTileKeys;
    read_entry();
  }

  template <int kKeyBytes>
  __device__ void prefetch() const {
    constexpr int kLineBytes = 128;
    if (lane_index() < kWarpKeys || params_.tune.distance == 0) return;
#pragma unroll
    for (int byte = 0; byte < kKeyBytes; byte += kLineBytes) prefetch_to_l2(key_ + byte);
    prefetch_to_l2(key_ + kKeyBytes - 1);
  }

  // The whole warp calls this, each lane for any of the 16.
  __device__ const uint4* key(int index) const {
    return reinterpret_cast<const uint4*>(
        __shfl_sync(kAllLanes, reinterpret_cast<uintptr_t>(key_), index));
  }

 private:
  __device__ void read_entry() {
    const int index = params_.args.sparse ? position_ : params_.by_page.quotient(position_);
    entry_ = position_ < end_ ? __ldg(list_ + index) : kNone;
    constexpr int kAhead = 4 * kTileKeys;
    if (params_.args.sparse && position_ + kAhead < end_) prefetch_to_l2(list_ + index + kAhead);
  }

  const Params& params_;
  const int32_t* list_;
  int end_;
  int position_;
  int entry_;
  const char* key_;
};

// These loaders have a warpgroup of their own, and need nothing from the summers.
struct NoFeeder {
  __device__ NoFeeder(const Params&, auto& /*pipeline*/) {}
  __device__ void refill(auto& /*pipeline*/, auto /*at*/) {}
};

// 16-bit keys go straight to shared memory, eight lanes to a key.
struct GatherLoader {
  using Feeder = NoFeeder;
  static constexpr int kRegisters = 56;
  static constexpr int kArrivals = kWarpgroupSize;
  static constexpr bool kGathers = true;
  static constexpr float kTileFactor = 1.0f;

  template <int kGivenRegisters, class Pipeline>
  static __device__ void run(const Params& params, Pipeline& pipeline) {
    constexpr int kLanes = kBlockColumns / kChunkColumns;
    const int chunk = lane_index() % kLanes;
    typename Pipeline::Position at;
    for_each_piece(params, [&](const Piece& piece) {
      KeyFinder<2> finder(params, piece);
      prefetch_queries(params, piece.row, warp_in_group(), kGroupWarps);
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
  __device__ uint32_t factor(int /*block*/) const { return 0; }
  __device__ uint4 widen(int block, int half, uint32_t /*factor*/) const {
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
  static constexpr int kRegisters = 120;
  static constexpr float kTileFactor = 0x1p24f;

  __device__ void load(const uint4* key, int quarter) {
    const uint4* tail = key + 4 * kLatentBlocks;
    scale = __ldg(reinterpret_cast<const float*>(tail) + quarter);
#pragma unroll
    for (int block = 0; block < kLatentBlocks; ++block)
      codes[block] = __ldg(key + 4 * block + quarter);
#pragma unroll
    for (int half = 0; half < 2; ++half) rope[half] = __ldg(tail + 1 + 2 * quarter + half);
  }
  __device__ uint32_t factor(int block) const {
    if (block == kLatentBlocks) return twice(1.0f / kTileFactor);
    return __shfl_sync(kAllLanes, twice(scale * (kE4m3BitsFactor / kTileFactor)), block / 2, 4);
  }
  __device__ uint4 widen(int block, int half, uint32_t factor) const {
    if (block == kLatentBlocks) return times(rope[half], factor);
    const uint2 low = e4m3_bits_as_bf16(half == 0 ? codes[block].x : codes[block].z);
    const uint2 high = e4m3_bits_as_bf16(half == 0 ? codes[block].y : codes[block].w);
    return times({low.x, low.y, high.x, high.y}, factor);
  }
  static __device__ uint32_t twice(float value) { return pack_pair<__nv_bfloat16>(value, value); }
  static __device__ uint4 times(uint4 pairs, uint32_t both) {
    return {multiply_bf16_pairs(pairs.x, both), multiply_bf16_pairs(pairs.y, both),
            multiply_bf16_pairs(pairs.z, both), multiply_bf16_pairs(pairs.w, both)};
  }

  uint4 codes[kLatentBlocks];
  float scale;  // Each of the key's four lanes holds one.
  uint4 rope[2];
};

// FP8 keys pass through registers, four lanes to a key. A step is a warp's share of a tile, or half
// of that if registers are short. A warp can only wait for all of its loads at once, so it takes one
// step's keys, starts the next step's loads, and only then widens.
template <class Key>
struct WideningLoader {
  using Feeder = NoFeeder;
  static constexpr int kRegisters = Key::kRegisters;
  static constexpr int kArrivals = kGroupWarps;
  static constexpr bool kGathers = true;
  static constexpr float kTileFactor = Key::kTileFactor;

  template <int kGivenRegisters, class Pipeline>
  static __device__ void run(const Params& params, Pipeline& pipeline) {
    constexpr int kGroups = kWarpKeys / kGroupRows;
    constexpr int kStepGroups = kGivenRegisters >= 2 * kRegisters - 16 ? kGroups : 1;
    const int row = lane_index() / 4;
    const int quarter = lane_index() % 4;
    typename Pipeline::Position at;
    bool is_first_piece = true;
    for_each_piece(params, [&](const Piece& piece) {
      KeyFinder<1> finder(params, piece);
      if (!is_first_piece) prefetch_queries(params, piece.row, warp_in_group(), kGroupWarps);
      is_first_piece = false;
      Key next[kStepGroups];
      const auto load_next = [&](int first_group) {
        if (first_group == 0) finder.advance();
#pragma unroll
        for (int i = 0; i < kStepGroups; ++i) {
          next[i].load(finder.key((first_group + i) * kGroupRows + row), quarter);
        }
        if (first_group == 0) finder.template prefetch<Key::kBytes>();
      };
      load_next(0);
      for (int tile = piece.first_tile; tile < piece.end_tile; ++tile, at.advance()) {
#pragma unroll 1
        for (int group = 0; group < kGroups; group += kStepGroups) {
          Key keys[kStepGroups];
#pragma unroll
          for (int i = 0; i < kStepGroups; ++i) keys[i] = next[i];
          load_next((group + kStepGroups) % kGroups);
          if (group == 0) pipeline.freed[at.stage].wait(at.parity ^ 1);
#pragma unroll
          for (int i = 0; i < kStepGroups; ++i) {
            store(keys[i], pipeline.tile(at) + (warp_in_group() * kGroups + group + i) * kGroupBytes, row, quarter);
          }
        }
        __syncwarp();
        arrive_if(lane_index() == 0, pipeline.loaded[at.stage]);
      }
    });
  }

 private:
  static __device__ void store(const Key& key, uint32_t group, int row, int quarter) {
    uint32_t factor = 0;
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      if (block % 2 == 0) factor = key.factor(block);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        store_shared(group + swizzle_128(row, 2 * quarter + half) + block * kBlockBytes,
                     key.widen(block, half, factor));
      }
    }
  }
};

}  // namespace kvgate::kernels::hopper::mla
