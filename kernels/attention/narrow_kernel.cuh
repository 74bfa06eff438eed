// The attention kernel for few queries on one KV head, whose warps stream on their own.
#pragma once

#include "attention/accumulator.cuh"
#include "attention/finish.cuh"
#include "attention/loader.cuh"
#include "gpu/launch.hpp"
#include "split/pieces.cuh"

namespace kvgate::kernels::attention {

template <int kTeam = 0>
__device__ void team_barrier(int team, int threads) {
  if (team == kTeam) named_barrier_sync<1 + kTeam>(threads);
  if constexpr (kTeam + 1 < kMostWarps / 2) team_barrier<kTeam + 1>(team, threads);
}

template <class C>
__device__ void sync_team(const BlockLayout& layout, const Role& role) {
  if (C::kQueries > 8 && layout.log_team_warps > 0) {
    team_barrier(role.team, layout.team_warps() * kWarpSize);
  } else {
    __syncwarp();
  }
}

// In each round every member of a team loads one tile, and all of them use all those tiles.
template <class C>
__device__ void attend(const Params& params, const Role& role, const Piece& piece,
                       const Segment& segment) {
  const AttentionArgs& args = params.args;
  const int team_keys = params.layout.team_warps() * C::kKeys;
  const int stride = params.layout.turns() * team_keys;
  const int first = segment.begin + role.turn * team_keys;
  const uint32_t ring = shared_address(warp_memory<C>(role.warp).ring);

  // Start every load before waiting for any.
  Loader<C> loader(params, piece, segment, role.kv_head, first + role.member * C::kKeys, stride);
  const int query = first_query(params) + role.member * C::kQueries;
  Queries<C> queries(params, segment, role.kv_head, query);
  const HeadScales scales = scales_of<C>(args, role.kv_head);
  loader.fill(ring);
  C::Target::read_early(params.opening, args.lse.data, args.sinks, params.schedule.shape.queries,
                        params.schedule.partial_out, blockDim.x);
  queries.convert(args.q.dtype);
  Accumulator<C> accumulator(params, piece, segment, role.kv_head, query, queries, scales.score);

  // Every team runs the last round, even with no keys in it: compute-sanitizer reports races that
  // are none once a block's warps have passed different numbers of named barriers.
  uint32_t stage = 0;
  uint32_t spent_stage = C::kRingBytes - C::kStageBytes;
  for (int round = segment.begin; round < segment.end; round += stride) {
    // Once this round's tiles have landed, the team has also finished with the last round's.
    wait_async_copies<kStages - 2>();
    sync_team<C>(params.layout, role);
    loader.refill(ring + spent_stage);

    const int key = round + role.turn * team_keys;
    accumulator.add_keys(ring - role.member * C::kRingBytes + stage, key,
                         min(key + team_keys, segment.end));
    spent_stage = stage;
    stage = stage + C::kStageBytes == C::kRingBytes ? 0 : stage + C::kStageBytes;
  }

  // The result takes the ring's place.
  sync_team<C>(params.layout, role);
  accumulator.store(warp_memory<C>(role.warp).result, scales.value);
}

template <class C>
__global__ void __launch_bounds__(kMostWarps* kWarpSize, 1)
    narrow_kernel(const __grid_constant__ Params given) {
  const std::conditional_t<C::kPlain, PlainParams, const Params&> params(given);
  const Piece* pieces = params.opening.pieces;
  prefetch_opening_by_y(params.opening);
  C::Target::allow_next_kernel();
  Piece piece = pieces[blockIdx.y];
  const AttentionArgs& args = params.args;
  C::Target::read_early(params.opening, params.grain, args.heads, args.table.pages, args.q.data,
                        args.q.head_stride);
  const Role role(params);
  while (true) {
    Piece next{};
    if (piece.row != kNone) {
      const Segment segment(params, piece);
      attend<C>(params, role, piece, segment);
      if (piece.next != kNone) next = pieces[piece.next];
      __syncthreads();
      finish_piece<C>(params, role, piece, segment);
    } else if (piece.next != kNone) {
      next = pieces[piece.next];
    }
    if (piece.next == kNone) return;
    piece = next;
    __syncthreads();
  }
}

template <class C>
void launch_narrow(const Params& params, cudaStream_t stream) {
  const BlockLayout& layout = params.layout;
  launch(narrow_kernel<C>,
         {.grid = dim3(params.args.kv_heads / layout.heads(), params.schedule.workers,
                       params.rows.query_blocks),
          .threads = layout.warps() * kWarpSize,
          .shared_bytes = std::size_t{C::kRingBytes} * layout.warps(),
          .stream = stream},
         params);
}

}  // namespace kvgate::kernels::attention
