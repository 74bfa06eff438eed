// The loader for a 16-bit cache whose pages hold whole groups: one box of a tensor map is a group.
#pragma once

#include "hopper/mla/feeder.cuh"
#include "hopper/mla/operands_16bit.cuh"

namespace kvgate::kernels::hopper::mla {

class GroupCopier {
 public:
  static constexpr int kLookupTiles = kWarpSize;

  __device__ void look_up(const Params& params, const Cursor& cursor) {
    const int key = cursor.first_key(cursor.tile - cursor.tile % kLookupTiles + lane_index());
    page_ = 0;
    if (key < cursor.end)
      page_ = __ldg(params.args.table.row(cursor.row) + params.by_page.quotient(key));
  }

  // The blocks of a cluster take turns at the groups. For a group of fewer than 8 keys the box
  // starts before the first row, so it arrives as zeros and then the keys. What follows them in the
  // page is never read.
  __device__ void copy(const Params& params, const Cursor& cursor, uint32_t tile,
                       Mbarrier& loaded) const {
    const int page = __shfl_sync(kAllLanes, page_, cursor.tile % kLookupTiles);
    const int first_key = cursor.first_key(cursor.tile);
    const int keys = min(max(cursor.end - first_key, 0), kGroupRows);
    if (!elect_lane()) return;
    loaded.arrive_expecting(kGroupBytes);
    if (params.cluster > 1 && cursor.group % 2 != blockIdx.x % 2) return;
    copy_box_to_cluster(
        tile + cursor.group * kGroupBytes, params.cache_map,
        {0, keys - kGroupRows, 0, params.by_page.remainder(first_key) / kGroupRows, page}, loaded,
        params.cluster, cache_eviction(params));
  }

 private:
  int page_ = 0;  // Each lane holds the group's page in one tile.
};

struct TmaLoader {
  template <bool kFeedsQueries>
  using Feeder = mla::Feeder<GroupCopier, kFeedsQueries>;
  template <class Element, int kQueries>
  using Operands = Operands16<Element, kQueries>;
  static constexpr Loading kLoading = Loading::groups;
};

}  // namespace kvgate::kernels::hopper::mla
