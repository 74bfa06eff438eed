// The loader for a 16-bit cache whose pages hold whole groups: the copy engine does the work.
#pragma once

#include "hopper/mla/pipeline.cuh"

namespace kvgate::kernels::hopper::mla {

struct TmaLoader {
  static constexpr int kRegisters = 32;
  static constexpr int kArrivals = 1;
  static constexpr bool kGathers = false;
  static constexpr float kTileFactor = 1.0f;

  // One warp, with a lane for each group of a tile. The blocks of a cluster take turns at them.
  template <class Pipeline>
  static __device__ void run(const Params& params, Pipeline& pipeline) {
    if (warp_in_group() != 0) return;
    const AttentionArgs& args = params.args;
    const int group = lane_index();
    const bool copies =
        group < kTileKeys / kGroupRows && (group ^ blockIdx.x) % params.cluster == 0;
    const Eviction eviction =
        params.team == params.cluster && params.tune.v[4] ? Eviction::first : Eviction::normal;
    if (group == 0) prefetch_tensor_map(params.cache_map);

    typename Pipeline::Position at;
    for_each_piece(params, [&](const Piece& piece) {
      const int32_t* pages = args.table.row(piece.row);
      for (int tile = piece.first_tile; tile < piece.end_tile; ++tile, at.advance()) {
        // Find the group's keys. Those past the length are not read, and arrive as zeros.
        const unsigned first_key = tile * kTileKeys + group * kGroupRows;
        const int keys =
            copies ? min(max(piece.length - static_cast<int>(first_key), 0), kGroupRows) : 0;
        const int page = keys > 0 ? pages[first_key / args.table.page_size] : 0;
        const int offset = first_key % args.table.page_size;

        // While the stage is in use, bring them as far as L2.
        Mbarrier& freed = pipeline.freed[at.stage];
        if (params.tune.v[3] && keys > 0 && !has_ended(freed, at.parity ^ 1)) {
          prefetch_to_l2(static_cast<const uint16_t*>(args.k.data) + args.k.offset(page, offset, 0),
                         keys * (kGroupBytes / kGroupRows));
        }
        freed.wait(at.parity ^ 1);

        // Copy them, by the coordinates that make_cache_map() explains.
        if (group == 0) pipeline.loaded[at.stage].arrive_expecting(kTileBytes);
        __syncwarp();
        if (copies) {
          copy_box_to_cluster(pipeline.tile(at) + group * kGroupBytes, params.cache_map,
                              {0, kGroupRows - keys, 0, offset + keys, page},
                              pipeline.loaded[at.stage], params.cluster, eviction);
        }
      }
    });
  }
};

}  // namespace kvgate::kernels::hopper::mla
