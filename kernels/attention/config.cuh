// What one instance of the kernel is compiled for, and where each of its warps stands.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cfloat>
#include <type_traits>

#include "attention/params.hpp"
#include "attention/shape.hpp"
#include "gpu/row_tile.cuh"
#include "ptx/sm80/math.cuh"

namespace kvgate::kernels::attention {

// Target is Sm80 or Sm90.
template <class TargetType, kvgate_dtype kCacheType, int kHeadDim>
struct Formats {
  using Target = TargetType;
  static constexpr kvgate_dtype kCache = kCacheType;
  static constexpr int kElementBytes = element_bytes(kCache);
  static constexpr bool kFp8 = kElementBytes == 1;
  // FP8 is widened to FP16, and is then too small by kShortfall.
  static constexpr float kShortfall = kCache == KVGATE_E4M3 ? Target::kE4m3Shortfall : 1;
  using Operand = std::conditional_t<kCache == KVGATE_BF16, __nv_bfloat16, __half>;
  static constexpr float kPrescale = kCache == KVGATE_BF16 ? 1 : kHalfPrescale;

  static constexpr int kDim = kHeadDim;
  static constexpr int kDimSteps = kDim / 16;
  static constexpr int kValueDim = values_of(kDim);
  static constexpr int kValueSteps = kValueDim / 16;
  static constexpr int kRowBytes = row_bytes(kCache, kDim);

  // A tile of V follows one of K, and has panels of the same width.
  template <int kRows, int kPanelRows = kRows>
  using KeyRows = RowTile<kRows, kDim * kElementBytes, kPanelRows>;
  template <int kRows, int kPanelRows = kRows>
  using ValueRows =
      RowTile<kRows, kValueDim * kElementBytes, kPanelRows, KeyRows<kRows>::kPanelBytes>;
};

template <class Target, kvgate_dtype kCacheType, int kHeadDim, int kWarpQueries,
          bool kIsPlain = false>
struct Config : Formats<Target, kCacheType, kHeadDim> {
  using Base = Formats<Target, kCacheType, kHeadDim>;
  static constexpr int kQueries = kWarpQueries;
  static constexpr bool kPlain = kIsPlain;  // Whether it is only for calls that PlainParams suit.
  static constexpr int kKeys = tile_keys(Base::kRowBytes);

  // Counts of 16x8x16 matrix instructions along the keys and the queries.
  static constexpr int kKeySteps = kKeys / 16;
  static constexpr int kQuerySteps = kQueries / 8;

  using Tile = Base::template KeyRows<kKeys>;
  using ValueTile = Base::template ValueRows<kKeys>;
  static constexpr int kStages = attention::kStages;
  static constexpr int kStageBytes = Tile::kBytes + ValueTile::kBytes;
  static constexpr int kRingBytes = ring_bytes(Base::kRowBytes);
};

// A team is the warps that share tiles, each taking other queries of the same KV head. A block has
// several teams for each of its KV heads, and they take turns at the keys.
struct Role {
  __device__ explicit Role(const Params& params) : warp(warp_index()) {
    const BlockLayout& layout = params.layout;
    team = warp >> layout.log_team_warps;
    member = warp & (layout.team_warps() - 1);
    turn = team & (layout.turns() - 1);
    first_head = static_cast<int>(blockIdx.x) << layout.log_heads;
    kv_head = first_head + (team >> layout.log_turns);
  }

  int warp;
  int team;
  int member;
  int turn;
  int first_head;  // Of the block's KV heads.
  int kv_head;
};

struct HeadScales {
  float score;  // From a product of true Q and stored K.
  float value;
};

template <class C>
__device__ HeadScales scales_of(const AttentionArgs& args, int kv_head) {
  if constexpr (!C::kFp8) return {args.scale, 1.0f};
  return {args.scale * args.q_scale.of(kv_head) * args.k.scale.of(kv_head) * C::kShortfall,
          args.v.scale.of(kv_head) * C::kShortfall};
}

struct KeyRange {
  __device__ bool has(int key) const { return static_cast<unsigned>(key - first) < count; }

  int first;
  unsigned count;
};

// The running softmax of one of a lane's queries.
struct LaneSoftmax {
  float scale;
  KeyRange keys;
  float maximum = -FLT_MAX;  // Finite, so that a masked score less this is not NaN.
  float sum = 0.0f;          // Over this lane's keys only.
};

// A piece of the schedule, in keys.
struct Segment : TokenRun {
  __device__ Segment(const Params& params, const Piece& piece)
      : TokenRun(params.rows.at(params.args, piece.row)),
        position(first_position(params.args, *this, piece.length)),
        begin(params.args.first_key(position) + piece.first_tile * params.grain),
        end(min(begin + (piece.end_tile - piece.first_tile) * params.grain,
                listed_keys(params, piece.length))) {}

  // The keys that a query token may see, as far as this piece goes.
  __device__ KeyRange visible(const AttentionArgs& args, int token) const {
    const int own = position + token;
    const int first = args.first_key(own);
    const bool causal = args.tree_mask == nullptr && args.selected.count == 0;
    const int after = !causal && own >= 0 ? end : min(own + 1, end);
    return {first, static_cast<unsigned>(max(after - first, 0))};
  }

  int position;  // Of the first token.
  int begin;
  int end;
};

// One of the queries that share a KV head: they are numbered by token, then by head in the group.
struct Query {
  __device__ Query(const Params& params, int kv_head, int index)
      : token(params.group.quotient(index)),
        head((kv_head - token) * params.group.value() + index) {}

  int token;
  int head;
};

// The first of the block's queries on each of its KV heads.
__device__ inline int first_query(const Params& params) {
  return static_cast<int>(blockIdx.z) * params.layout.queries();
}

// How many it has of them.
__device__ inline int block_queries(const Params& params, const Segment& segment) {
  const int left = segment.tokens.count * params.group.value() - first_query(params);
  return max(min(left, params.layout.queries()), 0);
}

}  // namespace kvgate::kernels::attention
