// The ring of tiles that a block's warpgroups pass along. A loader fills a stage. The scorer
// multiplies it with the queries and leaves the softmax weights in it. Two summers each add half of
// the values' columns, and free the stage.
#pragma once

#include <cstdint>

#include "hopper/common/grid_merge.cuh"
#include "hopper/mla/params.hpp"
#include "hopper/mla/ptx.cuh"
#include "hopper/mla/queries.cuh"
#include "ptx/sm90/barrier.cuh"
#include "ptx/sm90/cluster.cuh"
#include "ptx/sm90/wgmma.cuh"

namespace kvgate::kernels::hopper::mla {

inline constexpr int kSummers = 2;
inline constexpr int kSummerThreads = kSummers * kWarpgroupSize;
inline constexpr int kMathThreads = kSummerThreads + kWarpgroupSize;
inline constexpr int kGroupWarps = kWarpgroupSize / kWarpSize;
inline constexpr int kSummerBlocks = kLatentBlocks / kSummers;

inline constexpr int kSummerWarps = kSummers * kGroupWarps;

// What one copy from the cache takes. Only groups are few enough to need no warps of their own.
enum class Loading { groups, keys, chunks };

template <class Loader>
inline constexpr bool kHasWarps = Loader::kLoading != Loading::groups;
template <class Loader>
inline constexpr int kThreads = kMathThreads + (kHasWarps<Loader> ? kWarpgroupSize : 0);
template <class Loader>
inline constexpr int kLaunchRegisters = 65536 / kThreads<Loader> / 8 * 8;

enum NamedBarrier { kScorerBarrier = 1, kSummersBarrier };

using SummersMerge = GridMerge<kSummerThreads, kSummersBarrier>;

inline constexpr int kChunkBytes = 16;
inline constexpr int kChunkColumns = 8;
inline constexpr int kBlockBytes = kGroupRows * kBlockColumns * 2;
inline constexpr int kGroupBytes = kBlocks * kBlockBytes;
inline constexpr int kRowBytes = kGroupBytes / kGroupRows;
inline constexpr int kTileBytes = kTileKeys / kGroupRows * kGroupBytes;
inline constexpr int kWeightsOffset = kLatentBlocks * kBlockBytes;

// One wgmma takes 16 columns of a block, or 16 keys of a tile.
inline constexpr int kSteps = 4;
inline constexpr int kColumnStepBytes = 32;
inline constexpr int kKeyStepBytes = 2 * kGroupBytes;

// Where a 16-byte chunk of a row of the first block is.
__device__ inline uint32_t chunk_offset(uint32_t row, uint32_t chunk,
                                        int group_bytes = kGroupBytes) {
  return row / kGroupRows * group_bytes + swizzle_128(row % kGroupRows, chunk);
}

template <int kStages, int kStageBytes, int kQueries>
struct Pipeline {
  using Position = RingPosition<kStages>;

  __device__ void init(int loader_arrivals, int sharers) {
    for (int stage = 0; stage < kStages; ++stage) {
      loaded[stage].init(loader_arrivals);
      scored[stage].init(kWarpgroupSize);
      freed[stage].init(kSummerThreads + kSummerWarps * (sharers - 1));
    }
    queries_brought.init(kSummerThreads);
    rescale_read.init(kSummerThreads);
    norms_written.init(kWarpgroupSize);
    merge.init();
    fence_mbarrier_init();
  }

  __device__ uint32_t tile(Position at) const {
    return shared_address(tiles) + at.stage * kStageBytes;
  }

  // The ring's memory, for another use after the last tile.
  template <class Other>
  __device__ Other& reused_as() {
    static_assert(sizeof(Other) <= sizeof tiles);
    return *reinterpret_cast<Other*>(tiles);
  }

  // By the scorer, once it has stored its weights.
  __device__ void hand_over(int stage) {
    fence_async_proxy();
    scored[stage].arrive();
  }

  // By the summers. A block that shares this one's loads must hear of it too.
  __device__ void free(Position at, int sharers) {
    freed[at.stage].arrive();
    if (sharers == 1) return;
    __syncwarp();
    if (lane_index() == 0) arrive_in_block(freed[at.stage], static_cast<int>(blockIdx.x % 2 ^ 1));
  }

  alignas(kBlockBytes) unsigned char tiles[kStages][kStageBytes];
  float rescale[kStages][kQueries];  // For the sums so far, before this tile is added.
  uint64_t existing[kStages];        // A bit for each key, if the loader has warps.
  Mbarrier loaded[kStages];
  Mbarrier scored[kStages];
  Mbarrier freed[kStages];

  // These have a phase for each piece with tiles. The factors that normalise its sums replace its
  // last tile's `rescale`.
  Mbarrier queries_brought;  // If the summers bring them.
  Mbarrier rescale_read;
  Mbarrier norms_written;

  SummersMerge merge;
};

// The summers' part in loading: none, unless a loader says otherwise.
template <class Loader, bool kFeedsQueries>
struct Feeder {
  __device__ Feeder(const Params& /*params*/, auto& /*pipeline*/) {}
  __device__ void refill(auto& /*pipeline*/, auto /*at*/) {}
};

template <int kStages>
__device__ int stage_before(RingPosition<kStages> at) {
  return (at.stage == 0 ? kStages : at.stage) - 1;
}

__device__ inline int warp_in_group() {
  return static_cast<int>(threadIdx.x / kWarpSize % kGroupWarps);
}

__device__ inline void sync_scorer() { named_barrier_sync(kScorerBarrier, kWarpgroupSize); }

__device__ inline int place_in_team(const Params& params) {
  return params.by_team.remainder(static_cast<int>(blockIdx.x));
}

__device__ inline int first_piece(const Params& params) {
  return params.by_team.quotient(static_cast<int>(blockIdx.x));
}

// A plan cannot see how much of a sparse list is in use. A piece that lies beyond keeps one tile.
__device__ inline Piece within_counts(const Params& params, Piece piece) {
  if (!params.has_counts) return piece;
  piece.length = params.args.listed_keys(params.by_tokens.quotient(piece.row));
  const int tiles = (piece.length + kTileKeys - 1) / kTileKeys;
  piece.end_tile = min(piece.end_tile, max(tiles, piece.first_tile + 1));
  return piece;
}

template <class Visit>
__device__ void for_each_piece(const Params& params, Visit visit) {
  for (int index = first_piece(params); index != kNone;) {
    const Piece piece = params.opening.pieces[index];
    if (piece.row != kNone) visit(within_counts(params, piece));
    index = piece.next;
  }
}

// One of a block's queries. The last block of a team may have more than the row does.
struct BlockQuery {
  __device__ BlockQuery(const Params& params, int row, int index)
      : in_row(place_in_team(params) * params.block_queries + index),
        exists(in_row < params.row_queries),
        query(params, row, exists ? in_row : 0) {}

  int in_row;
  bool exists;
  Query query;
};

// All blocks start together and fill the memory bus. Were their second tiles queued among their
// first ones, the math would start late, and several stages would then be empty at once.
__device__ inline void let_first_tiles_pass(uint32_t cycles) {
  const auto start = static_cast<uint32_t>(clock());
  while (static_cast<uint32_t>(clock()) - start < cycles) {
  }
}

// Keys stay in L2 only if another block of the team has yet to read them.
__device__ inline Eviction cache_eviction(const Params& params) {
  return params.by_team.value() == params.sharers ? Eviction::first : Eviction::normal;
}

}  // namespace kvgate::kernels::hopper::mla
