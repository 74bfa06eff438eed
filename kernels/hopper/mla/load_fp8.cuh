// The loader for FP8 caches: a bulk copy for each key, whose bytes stay as they are.
#pragma once

#include "hopper/mla/feeder.cuh"
#include "hopper/mla/operands_fp8.cuh"

namespace kvgate::kernels::hopper::mla {

template <class Format>
class KeyCopier {
 public:
  static constexpr int kLookupTiles = kWarpSize / kGroupRows;

  __device__ void look_up(const Params& params, const Cursor& cursor) {
    const int first_tile = cursor.tile - cursor.tile % kLookupTiles;
    const int key =
        cursor.first_key(first_tile + lane_index() / kGroupRows) + lane_index() % kGroupRows;
    const int32_t* list = list_of(params, cursor.row);
    entry_ = key < cursor.end ? __ldg(list + list_index(params, key)) : kNone;
    const int later = key + kLookupTiles * kTileKeys;
    if (later < cursor.end) prefetch_to_l2(list + list_index(params, later));
  }

  // The row of a missing key keeps what it held.
  __device__ void copy(const Params& params, const Cursor& cursor, uint32_t tile,
                       Mbarrier& loaded) const {
    const bool copies = lane_index() / kGroupRows == cursor.tile % kLookupTiles && entry_ >= 0;
    const int keys = __popc(__ballot_sync(kAllLanes, copies));
    if (lane_index() == 0) loaded.arrive_expecting(keys * Format::kKeyBytes);
    __syncwarp();
    if (!copies) return;
    const int row = cursor.group * kGroupRows + lane_index() % kGroupRows;
    const int64_t offset = key_offset(params, entry_, cursor.tile * kTileKeys + row);
    copy_bulk(tile + row * Format::kRowBytes,
              static_cast<const uint8_t*>(params.args.k.data) + offset, Format::kKeyBytes, loaded,
              cache_eviction(params));
  }

 private:
  int entry_ = kNone;  // Each lane holds that of one of the group's keys in one tile.
};

template <class Format>
struct Fp8Loader {
  template <bool kFeedsQueries>
  using Feeder = mla::Feeder<KeyCopier<Format>, kFeedsQueries>;
  template <class Element, int kQueries>
  using Operands = OperandsFp8<Element, Format, kQueries>;
  static constexpr Loading kLoading = Loading::keys;
};

}  // namespace kvgate::kernels::hopper::mla
