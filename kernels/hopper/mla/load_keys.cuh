// The loaders that find each key by itself, for sparse lists, pages of any size and FP8 caches.
// They have a warpgroup of their own, whose warps take 16 keys of every tile.
#pragma once

#include "hopper/mla/operands_16bit.cuh"
#include "hopper/mla/operands_fp8.cuh"

namespace kvgate::kernels::hopper::mla {

inline constexpr int kWarpKeys = kTileKeys / kGroupWarps;

// Calls copy(tile, loaded, offset) once a stage is free. `offset` is where the warp's key number
// lane % 16 is in the cache, in elements, or kNone.
template <class Pipeline, class Copy>
__device__ void for_each_stage(const Params& params, Pipeline& pipeline, Copy copy) {
  const AttentionArgs& args = params.args;
  typename Pipeline::Position at;
  for_each_piece(params, [&](const Piece& piece) {
    const int32_t* list = list_of(params, piece.row);
    const int end = min(piece.end_tile * kTileKeys, piece.length);
    const auto entry_of = [&](int key) {
      return key < end ? __ldg(list + (args.sparse ? key : params.by_page.quotient(key))) : kNone;
    };
    int key = piece.first_tile * kTileKeys + warp_in_group() * kWarpKeys + lane_index() % kWarpKeys;
    int entry = entry_of(key);
    for (; key - key % kTileKeys < end; at.advance()) {
      const int page = args.sparse ? params.by_page.quotient(entry) : entry;
      const int in_page = params.by_page.remainder(args.sparse ? entry : key);
      const int64_t offset = entry >= 0 ? args.k.offset(page, in_page, 0) : kNone;
      entry = entry_of(key += kTileKeys);
      pipeline.freed[at.stage].wait(at.parity ^ 1);
      copy(pipeline.tile(at), pipeline.loaded[at.stage], offset);
    }
  });
}

// The copy engine cannot swizzle single keys, so eight lanes copy each. A missing key becomes
// zeros.
struct ChunkLoader {
  template <class Element, int kQueries>
  using Operands = Operands16<Element, kQueries>;
  static constexpr Loading kLoading = Loading::chunks;
  static constexpr int kArrivals = kWarpgroupSize;

  template <class Pipeline>
  static __device__ void run(const Params& params, Pipeline& pipeline) {
    constexpr int kLanes = kBlockColumns / kChunkColumns;
    const int chunk = lane_index() % kLanes;
    for_each_stage(params, pipeline, [&](uint32_t tile, Mbarrier& loaded, int64_t found) {
#pragma unroll
      for (int first = 0; first < kWarpKeys; first += kWarpSize / kLanes) {
        const int index = first + lane_index() / kLanes;
        const int64_t offset = __shfl_sync(kAllLanes, found, index);
        const uint16_t* from = static_cast<const uint16_t*>(params.args.k.data) +
                               max(offset, int64_t{0}) + chunk * kChunkColumns;
        const uint32_t to = tile + chunk_offset(warp_in_group() * kWarpKeys + index, chunk);
#pragma unroll
        for (int block = 0; block < kBlocks; ++block) {
          copy_async(to + block * kBlockBytes, from + block * kBlockColumns, offset >= 0);
        }
      }
      loaded.arrive_after_async_copies();
    });
    commit_async_copies();
    wait_async_copies<0>();
  }
};

// What a missing key of an FP8 cache is copied from.
alignas(kChunkBytes) static __device__ const unsigned char kMissingKey[ScaledFp8::kKeyBytes] = {};

// A bulk copy for each key, whose bytes stay as they are, or for each run that is in one piece.
template <class Format>
struct Fp8Loader {
  template <class Element, int kQueries>
  using Operands = OperandsFp8<Element, Format, kQueries>;
  static constexpr Loading kLoading = Loading::keys;
  static constexpr int kArrivals = kGroupWarps;

  template <class Pipeline>
  static __device__ void run(const Params& params, Pipeline& pipeline) {
    const AttentionArgs& args = params.args;
    const bool has_runs = !args.sparse && args.table.page_size % kGroupRows == 0 &&
                          args.k.token_stride == Format::kKeyBytes;
    for_each_stage(params, pipeline, [&](uint32_t tile, Mbarrier& loaded, int64_t offset) {
      const bool by_runs = has_runs && __all_sync(kAllLanes, offset >= 0);
      if (lane_index() == 0) loaded.arrive_expecting(kWarpKeys * Format::kKeyBytes);
      __syncwarp();
      if (lane_index() < kWarpKeys && (!by_runs || lane_index() % kGroupRows == 0)) {
        copy_bulk(tile + Format::key_offset(warp_in_group() * kWarpKeys + lane_index()),
                  offset >= 0 ? static_cast<const uint8_t*>(args.k.data) + offset : kMissingKey,
                  (by_runs ? kGroupRows : 1) * Format::kKeyBytes, loaded, cache_eviction(params));
      }
      __syncwarp();
    });
  }
};

}  // namespace kvgate::kernels::hopper::mla
