// The attention kernel. docs/hopper-attention.md describes its schedule.
#pragma once

#include "hopper/attention/accumulator.cuh"
#include "hopper/attention/finish.cuh"
#include "hopper/attention/loader.cuh"
#include "hopper/common/launch.hpp"

namespace kvgate::kernels::hopper::attention {

__device__ inline void sync_team(const BlockLayout& layout, const Role& role) {
  if (layout.lockstep && layout.log_heads > 0) {
    named_barrier_sync(1 + (role.team & (layout.turns() - 1)),
                       layout.heads() * layout.team_warps() * kWarpSize);
  } else if (layout.log_team_warps == 0) {
    __syncwarp();
  } else {
    named_barrier_sync(1 + role.team, layout.team_warps() * kWarpSize);
  }
}

// In each round every member of a team loads one tile, and all of them use all those tiles.
template <class C>
__device__ void attend(const Params& params, const Role& role, const Piece& piece,
                       const Segment& segment) {
  const AttentionArgs& args = params.args;
  const int team_keys = params.layout.team_warps() * C::kKeys;
  const int stride = params.layout.cluster_turns() * team_keys;
  const int first = segment.begin + role.turn * team_keys;
  const uint32_t ring = shared_address(warp_memory<C>(role.warp).ring);

  // Start every load before waiting for any.
  Loader<C> loader(params, segment, role.kv_head, first + role.member * C::kKeys, stride);
  Queries<C> queries(params, role, segment);
  const float q_scale = C::kFp8 ? args.q_scale.of(role.kv_head) : 1.0f;
  const float k_scale = C::kFp8 ? args.k.scale.of(role.kv_head) : 1.0f;
  const float v_scale = C::kFp8 ? args.v.scale.of(role.kv_head) : 1.0f;
  loader.fill(ring);
  if ((params.prefetch & 2) && piece.slot != kNone) {
    if (threadIdx.x == 0 && params.arrivals != nullptr)
      prefetch_to_l2(params.arrivals + segment.request * gridDim.x + blockIdx.x);
    for_each_item<C>(params, role, segment, [&](const Item& item) {
      if (item.column == 0)
        prefetch_to_l2(partial_lse(params.schedule, piece.slot,
                                   item.query.token * args.heads + item.query.head));
    });
  }
  queries.convert(args.q.dtype);
  Accumulator<C> accumulator(params, role, segment, queries, args.scale * q_scale * k_scale);

  uint32_t stage = 0;
  uint32_t spent_stage = C::kRingBytes - C::kStageBytes;
  for (int round = first; round < segment.end; round += stride) {
    // Once this round's tiles have landed, the team has also finished with the last round's.
    wait_async_copies<kStages - 2>();
    sync_team(params.layout, role);
    loader.refill(ring + spent_stage);

    uint32_t tile = ring - role.member * C::kRingBytes + stage;
    const int end = min(round + team_keys, segment.end);
#pragma unroll 1
    for (int key = round; key < end; key += C::kKeys, tile += C::kRingBytes) {
      accumulator.add_tile(tile, key);
    }
    spent_stage = stage;
    stage = stage + C::kStageBytes == C::kRingBytes ? 0 : stage + C::kStageBytes;
  }

  // The result takes the ring's place.
  sync_team(params.layout, role);
  accumulator.store(warp_memory<C>(role.warp).result, v_scale);
}

template <class C>
__device__ void run_piece(const Params& params, const Role& role, const Piece& piece) {
  const Segment segment(params.args, piece, C::kKeys);
  attend<C>(params, role, piece, segment);
  if (params.layout.log_cluster > 0) {
    sync_cluster_shared();
  } else {
    __syncthreads();
  }
  finish_piece<C>(params, role, piece, segment);
}

template <class C>
__global__ void __launch_bounds__(kMostWarps* kWarpSize, 1)
    attention_kernel(const __grid_constant__ Params params) {
  Piece piece = params.schedule.pieces[blockIdx.y];
  allow_dependent_launch();
  if (params.prefetch & 1) {
    const PageTable& table = params.args.table;
    const unsigned entry =
        (blockIdx.y * gridDim.x + blockIdx.x + threadIdx.x * gridDim.x * gridDim.y) * 8;
    if (entry < params.table_entries) prefetch_to_l2(table.pages + entry);
  }
  const Role role(params);
  while (true) {
    if (piece.row != kNone) run_piece<C>(params, role, piece);
    if (piece.next == kNone) return;
    piece = params.schedule.pieces[piece.next];
  }
}

template <kvgate_dtype kCache, int kDim>
auto kernel_for_dim(const BlockLayout& layout) {
  return layout.warp_queries == 8 ? attention_kernel<Config<kCache, kDim, 8>>
                                  : attention_kernel<Config<kCache, kDim, 16>>;
}

template <kvgate_dtype kCache>
void launch_for_cache(const Params& params, cudaStream_t stream) {
  const BlockLayout& layout = params.layout;
  const int dim = params.args.qk_dim;
  const auto kernel = dim == 64    ? kernel_for_dim<kCache, 64>(layout)
                      : dim == 128 ? kernel_for_dim<kCache, 128>(layout)
                                   : kernel_for_dim<kCache, 256>(layout);
  const std::size_t warp_bytes = ring_bytes(dim * element_bytes(kCache));
  launch(kernel,
         {.grid = dim3(params.args.kv_heads / layout.heads() * layout.cluster(),
                       params.schedule.workers),
          .threads = layout.warps() * kWarpSize,
          .shared_bytes = layout.warps() * warp_bytes,
          .stream = stream,
          .cluster = layout.cluster()},
         params);
}

}  // namespace kvgate::kernels::hopper::attention
