// The loaders that find each key by itself, for sparse lists, pages of any size and FP8 caches.
// They have a warpgroup of their own, whose warps take 16 keys of every tile.
#pragma once

#include <type_traits>
#include <utility>

#include "common/numbers.hpp"
#include "hopper/mla/operands_16bit.cuh"
#include "hopper/mla/operands_fp8.cuh"

namespace kvgate::kernels::hopper::mla {

inline constexpr int kWarpKeys = kTileKeys / kGroupWarps;

// Where a key is in the caches, if it exists.
struct KeyPlace {
  __device__ bool exists() const { return page >= 0; }
  __device__ const Cache& cache(const AttentionArgs& args) const {
    return extra ? args.extra.cache : args.k;
  }
  template <class Element>
  __device__ const Element* row(const AttentionArgs& args) const {
    return static_cast<const Element*>(cache(args).data) + cache(args).offset(page, token, 0);
  }

  int page;
  int token;
  bool extra;
};

// A row's keys are those of its pages, or of its first list and then its second.
template <bool kMayHaveTwo>
class RowKeys {
 public:
  __device__ RowKeys(const Params& params, const Piece& piece)
      : params_(params),
        row_(piece.row),
        end_(min(piece.end_tile * kTileKeys, piece.length)),
        first_keys_(kMayHaveTwo && params.args.sparse ? params.args.slots.length(request())
                                                      : INT32_MAX),
        list_(params.args.sparse ? params.args.slots.row(request(), token())
                                 : pages_of(params, row_)) {}

  __device__ int entry(int key) const {
    const AttentionArgs& args = params_.args;
    if (key >= end_) return kNone;
    if (kMayHaveTwo && key >= first_keys_)
      return __ldg(args.extra.slots.row(request(), token()) + key - first_keys_);
    return __ldg(list_ + (args.sparse ? key : params_.by_page.quotient(key)));
  }

  __device__ KeyPlace place(int key, int entry) const {
    if (entry < 0) return {kNone};
    if (!params_.args.sparse) return {entry, params_.by_page.remainder(key)};
    const bool extra = kMayHaveTwo && key >= first_keys_;
    const Divisor& by_page = extra ? params_.by_extra_page : params_.by_page;
    return {by_page.quotient(entry), by_page.remainder(entry), extra};
  }

 private:
  __device__ int request() const { return params_.by_tokens.quotient(not_hoisted(row_)); }
  __device__ int token() const { return params_.by_tokens.remainder(not_hoisted(row_)); }

  const Params& params_;
  int row_;
  int end_;
  int first_keys_;
  const int32_t* list_;
};

// The next piece's queries go to L2 while the math is still some tiles short of it.
__device__ inline void prefetch_queries(const Params& params, const Piece& piece) {
  const HeadRows& q = params.args.q;
  const int index = static_cast<int>(threadIdx.x % kWarpgroupSize / 2);
  const int element_bytes = float_bytes(q.dtype);
  if (index >= params.block_queries) return;
  const char* row = static_cast<const char*>(q.data) +
                    BlockQuery(params, piece.row, index).query.offset(q) * element_bytes;
#pragma unroll 1
  for (int byte = lane_index() % 2 * kLineBytes / 2; byte < params.args.qk_dim * element_bytes;
       byte += kLineBytes)
    prefetch_to_l2(row + byte);
}

// A warp finds its keys of two tiles at once, one tile in each half of its lanes, and makes a
// Copy(params, place) of them. Once a stage is free it calls run<half>(tile, loaded, existing), and
// then every lane arrives at `loaded`, for what it has stored itself.
template <class Copy, class Pipeline>
__device__ void load_tiles(const Params& params, Pipeline& pipeline) {
  typename Pipeline::Position at;
  bool is_starting = true;
  const auto load = [&](const Copy& copy, uint32_t existing, auto half) {
    const auto in_half = static_cast<uint16_t>(existing >> half.value * kWarpKeys);
    is_starting = is_starting && at.parity == 0;
    if (is_starting && at.stage == 1) let_first_tiles_pass(900);
    if (is_starting && at.stage == 2) pipeline.loaded[0].wait(0);
    pipeline.freed[at.stage].wait(at.parity ^ 1);
    copy.template run<half.value>(pipeline.tile(at), pipeline.loaded[at.stage], in_half);
    if (elect_lane())
      reinterpret_cast<uint16_t*>(&pipeline.existing[at.stage])[warp_in_group()] = in_half;
    pipeline.loaded[at.stage].arrive();
    at.advance();
  };
  bool is_first = true;
  for_each_piece(params, [&](const Piece& piece) {
    const RowKeys<Copy::kMayHaveTwoPools> keys(params, piece);
    const int lane = lane_index();
    int key = (piece.first_tile + lane / kWarpKeys) * kTileKeys + warp_in_group() * kWarpKeys +
              lane % kWarpKeys;
    int entry = keys.entry(key);
    if (!std::exchange(is_first, false)) prefetch_queries(params, piece);

    // The next two are found between these two, so that their scales have time to come.
    Copy copy;
    uint32_t existing = 0;
#pragma unroll 1
    for (int tile = piece.first_tile - 1; tile < piece.end_tile; tile += 2) {
      const Copy earlier = copy;
      const uint32_t earlier_existing = existing;
      if (tile + 1 < piece.end_tile) {
        const KeyPlace place = keys.place(key, entry);
        copy = Copy(params, place);
        existing = __ballot_sync(kAllLanes, place.exists());
        entry = keys.entry(key += 2 * kTileKeys);
      }
      if (tile >= piece.first_tile)
        load(earlier, earlier_existing, std::integral_constant<int, 1>());
      if (tile + 1 < piece.end_tile) load(copy, existing, std::integral_constant<int, 0>());
    }
  });
}

// The copy engine cannot swizzle single keys, so eight lanes copy each. A missing key becomes
// zeros.
class ChunkLoader {
 public:
  template <class Element, int kQueries>
  using Operands = Operands16<Element, kQueries>;
  static constexpr Loading kLoading = Loading::chunks;
  static constexpr bool kMayHaveTwoPools = true;
  static constexpr int kArrivals = 2 * kWarpgroupSize;

  ChunkLoader() = default;
  __device__ ChunkLoader(const Params& params, KeyPlace place)
      : row_(place.exists() ? place.row<uint16_t>(params.args) : nullptr) {}

  template <int kHalf>
  __device__ void run(uint32_t tile, Mbarrier& loaded, uint16_t /*existing*/) const {
    constexpr int kLanes = kBlockColumns / kChunkColumns;
    const int chunk = lane_index() % kLanes;
#pragma unroll
    for (int first = 0; first < kWarpKeys; first += kWarpSize / kLanes) {
      const int index = first + lane_index() / kLanes;
      const char* row =
          pointer_of_lane(reinterpret_cast<const char*>(row_), kHalf * kWarpKeys + index);
      const uint32_t to = tile + chunk_offset(warp_in_group() * kWarpKeys + index, chunk);
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        copy_async(to + block * kBlockBytes, row + (block * kLanes + chunk) * kChunkBytes,
                   row != nullptr);
      }
    }
    loaded.arrive_after_async_copies();
  }

  static __device__ void load(const Params& params, auto& pipeline) {
    load_tiles<ChunkLoader>(params, pipeline);
    commit_async_copies();
    wait_async_copies<0>();
  }

 private:
  const uint16_t* row_ = nullptr;
};

// A key's scales, on their way from the cache to the tile's tables.
template <class Format>
class StoredScales {
 public:
  StoredScales() = default;
  __device__ StoredScales(const AttentionArgs& args, KeyPlace place, const char* row) {
    if (!place.exists()) return;
    const int page_size = place.extra ? args.extra.page_size : args.table.page_size;
    stored_ = __ldg(
        reinterpret_cast<const Format::Stored*>(row + Format::to_scales(place.token, page_size)));
  }
  __device__ void fill_tables(uint32_t tile, int key) const {
    Format::fill_tables(tile, Format::key_of(key), stored_);
  }

 private:
  Format::Stored stored_{};
};
template <>
struct StoredScales<PlainFp8> {
  StoredScales() = default;
  __device__ StoredScales(const AttentionArgs& /*args*/, KeyPlace /*place*/, const char* /*row*/) {}
  __device__ void fill_tables(uint32_t /*tile*/, int /*key*/) const {}
};

// A bulk copy for each key, whose bytes stay as they are, or for each run that is in one piece.
template <class Format>
class Fp8Loader {
 public:
  template <class Element, int kQueries>
  using Operands = OperandsFp8<Element, Format, kQueries>;
  static constexpr Loading kLoading = Loading::keys;
  static constexpr int kArrivals = kGroupWarps + kWarpgroupSize;
  static constexpr bool kMayHaveTwoPools = Format::kScales > 0;
  static constexpr int kLeastRegisters = Format::kScales > 0 ? 40 : 24;

  Fp8Loader() = default;
  __device__ Fp8Loader(const Params& params, KeyPlace place)
      : row_(place.exists() ? place.row<char>(params.args) : nullptr),
        scales_(params.args, place, row_),
        eviction_(cache_eviction(params)),
        has_runs_(has_runs(params.args)) {}

  // The copy engine takes one lane's copies far sooner than one from each lane.
  template <int kHalf>
  __device__ void run(uint32_t tile, Mbarrier& loaded, uint16_t existing) const {
    const int first_key = warp_index() % kGroupWarps * kWarpKeys;
    const uint32_t first = tile + Format::key_offset(first_key);
    const auto copy = [&](int key, int keys) {
      copy_bulk_once(first + Format::key_offset(key),
                     pointer_of_lane(row_, kHalf * kWarpKeys + key), keys * Format::kKeyBytes,
                     loaded, eviction_);
    };
    if (elect_lane()) loaded.arrive_expecting(__popc(existing) * Format::kKeyBytes);
    if (existing != UINT16_MAX) {
#pragma unroll 1
      for (uint32_t left = existing; left != 0; left &= left - 1)
        copy(__ffs(static_cast<int>(left)) - 1, 1);
      clear_missing(first, existing);
    } else if (has_runs_) {
#pragma unroll
      for (int key = 0; key < kWarpKeys; key += kGroupRows) copy(key, kGroupRows);
    } else {
#pragma unroll
      for (int key = 0; key < kWarpKeys; ++key) copy(key, 1);
    }
    if (lane_index() / kWarpKeys == kHalf)
      scales_.fill_tables(tile, first_key + lane_index() % kWarpKeys);
  }

  static __device__ void load(const Params& params, auto& pipeline) {
    load_tiles<Fp8Loader>(params, pipeline);
  }

 private:
  // A missing key's score is hidden, but its values must be finite. Two lanes clear each.
  static __device__ void clear_missing(uint32_t first, uint32_t existing) {
    const int key = lane_index() / 2;
    if ((existing >> key & 1) != 0) return;
#pragma unroll 2
    for (int byte = Format::kFirstUnsafeByte; byte < Format::kKeyBytes; byte += 2 * kChunkBytes)
      store_shared(first + Format::key_offset(key) + byte + lane_index() % 2 * kChunkBytes,
                   uint4{});
    fence_async_proxy();
  }

  static __device__ bool has_runs(const AttentionArgs& args) {
    return !args.sparse && args.table.page_size % kGroupRows == 0 &&
           args.k.token_stride == Format::kKeyBytes;
  }

  const char* row_ = nullptr;
  StoredScales<Format> scales_;
  Eviction eviction_ = Eviction::first;
  bool has_runs_ = false;
};

}  // namespace kvgate::kernels::hopper::mla
