// The ring of tiles that a block's four warpgroups pass along. The loader fills a stage. The scorer
// multiplies it with the queries and leaves the softmax weights in place of its RoPE block, which
// is then no longer needed. Two summers each add half of the values' columns, and free the stage.
#pragma once

#include <cstdint>

#include "hopper/common/barrier.cuh"
#include "hopper/common/cluster.cuh"
#include "hopper/common/wgmma.cuh"
#include "hopper/mla/params.hpp"
#include "hopper/mla/ptx.cuh"

namespace kvgate::kernels::hopper::mla {

inline constexpr int kSummers = 2;
inline constexpr int kThreads = (2 + kSummers) * kWarpgroupSize;
inline constexpr int kGroupWarps = kWarpgroupSize / kWarpSize;
inline constexpr int kSummerBlocks = kLatentBlocks / kSummers;

inline constexpr int kChunkBytes = 16;
inline constexpr int kChunkColumns = 8;
inline constexpr int kBlockBytes = kGroupRows * kBlockColumns * 2;
inline constexpr int kGroupBytes = kBlocks * kBlockBytes;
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

template <int kStages, int kQueries>
struct Pipeline {
  using Position = RingPosition<kStages>;

  __device__ void init(int loader_arrivals, int cluster) {
    for (int stage = 0; stage < kStages; ++stage) {
      loaded[stage].init(loader_arrivals);
      for (Mbarrier& barrier : scored[stage]) barrier.init(kGroupWarps);
      freed[stage].init(kSummers * kGroupWarps * cluster);
    }
    fence_mbarrier_init();
  }

  __device__ uint32_t tile(Position at) const {
    return shared_address(tiles) + at.stage * kTileBytes;
  }

  // By each warp of a summer. Every block that loads into this stage must hear of it.
  __device__ void free(Position at, int cluster) {
    __syncwarp();
    if (cluster == 1) {
      arrive_if(lane_index() == 0, freed[at.stage]);
    } else if (lane_index() < cluster) {
      arrive_in_block(freed[at.stage], lane_index());
    }
  }

  alignas(kBlockBytes) unsigned char tiles[kStages][kTileBytes];
  float rescale[kStages][kQueries];  // For the sums so far, before this tile is added.
  float norm[kStages][kQueries];     // For the final sums; only with a piece's last tile.
  Mbarrier loaded[kStages];
  Mbarrier scored[kStages][kSummers];
  Mbarrier freed[kStages];
};

__device__ inline int warp_in_group() {
  return static_cast<int>(threadIdx.x) / kWarpSize % kGroupWarps;
}

__device__ inline int place_in_team(const Params& params) {
  return static_cast<int>(blockIdx.x % params.team);
}

template <class Visit>
__device__ void for_each_piece(const Params& params, Visit visit) {
  for (int index = static_cast<int>(blockIdx.x / params.team); index != kNone;) {
    const Piece piece = params.schedule.pieces[index];
    if (piece.row != kNone) visit(piece);
    index = piece.next;
  }
}

// A sparse row's list of slots, or a dense row's list of pages.
__device__ inline const int32_t* list_of(const AttentionArgs& args, int row) {
  return args.sparse ? args.slots.row(row / args.q_tokens, row % args.q_tokens)
                     : args.table.row(row);
}

}  // namespace kvgate::kernels::hopper::mla
