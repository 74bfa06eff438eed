// The loader for a 16-bit cache with sparse lists or pages of any size. The copy engine cannot
// swizzle single keys, so a fourth warpgroup copies them, eight lanes to a key.
#pragma once

#include "hopper/mla/operands_16bit.cuh"

namespace kvgate::kernels::hopper::mla {

struct GatherLoader {
  template <bool kFeedsQueries>
  struct Feeder {
    __device__ Feeder(const Params& /*params*/, auto& /*pipeline*/) {}
    __device__ void refill(auto& /*pipeline*/, auto /*at*/) {}
  };
  template <class Element, int kQueries>
  using Operands = Operands16<Element, kQueries>;
  static constexpr Loading kLoading = Loading::chunks;

  // Each warp takes 16 keys of a tile. A missing key becomes zeros.
  template <class Pipeline>
  static __device__ void run(const Params& params, Pipeline& pipeline) {
    constexpr int kWarpKeys = kTileKeys / kGroupWarps;
    constexpr int kLanes = kBlockColumns / kChunkColumns;
    const int first_row = warp_in_group() * kWarpKeys;
    const int chunk = lane_index() % kLanes;
    typename Pipeline::Position at;
    for_each_piece(params, [&](const Piece& piece) {
      const int32_t* list = list_of(params, piece.row);
      const int end = min(piece.end_tile * kTileKeys, piece.length);
      const auto entry_of = [&](int key) {
        return key < end ? __ldg(list + list_index(params, key)) : kNone;
      };
      int key = piece.first_tile * kTileKeys + first_row + lane_index() % kWarpKeys;
      int entry = entry_of(key);
      for (int tile = piece.first_tile; tile < piece.end_tile; ++tile, at.advance()) {
        // Find a key for each lane, and read the list a tile ahead.
        const int64_t found = entry >= 0 ? key_offset(params, entry, key) : kNone;
        entry = entry_of(key += kTileKeys);

        pipeline.freed[at.stage].wait(at.parity ^ 1);
#pragma unroll
        for (int first = 0; first < kWarpKeys; first += kWarpSize / kLanes) {
          const int index = first + lane_index() / kLanes;
          const int64_t offset = __shfl_sync(kAllLanes, found, index);
          const uint16_t* from = static_cast<const uint16_t*>(params.args.k.data) +
                                 max(offset, int64_t{0}) + chunk * kChunkColumns;
          const uint32_t to = pipeline.tile(at) + chunk_offset(first_row + index, chunk);
#pragma unroll
          for (int block = 0; block < kBlocks; ++block) {
            copy_async(to + block * kBlockBytes, from + block * kBlockColumns, offset >= 0);
          }
        }
        pipeline.loaded[at.stage].arrive_after_async_copies();
      }
    });
    commit_async_copies();
    wait_async_copies<0>();
  }
};

}  // namespace kvgate::kernels::hopper::mla
