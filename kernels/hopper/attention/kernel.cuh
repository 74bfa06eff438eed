// The attention kernel. docs/hopper-attention.md describes its schedule.
#pragma once

#include "hopper/attention/accumulator.cuh"
#include "hopper/attention/loader.cuh"
#include "hopper/attention/output.cuh"
#include "hopper/common/launch.hpp"

namespace kvgate::kernels::hopper::attention {

// One warp's shared memory.
template <class C>
union WarpMemory {
  char ring[C::kRingBytes];
  WarpResult<C> result;
};

template <class C>
__device__ WarpMemory<C>& warp_memory(int warp) {
  static_assert(sizeof(WarpMemory<C>) == C::kRingBytes);
  return (&dynamic_shared<WarpMemory<C>>())[warp];
}

__device__ inline void sync_team(const BlockLayout& layout, const Role& role) {
  if (layout.log_team_warps == 0) {
    __syncwarp();
  } else {
    named_barrier_sync(1 + role.team, layout.team_warps() * kWarpSize);
  }
}

// In each round every member of a team loads one tile, and all of them use all those tiles.
template <class C>
__device__ void attend(const Params& params, const Role& role, const Segment& segment) {
  const AttentionArgs& args = params.args;
  const int team_keys = params.layout.team_warps() * C::kKeys;
  const int stride = params.layout.turns() * team_keys;
  const int first = segment.begin + role.turn * team_keys;
  const uint32_t ring = shared_address(warp_memory<C>(role.warp).ring);

  // Start every load before waiting for any.
  Loader<C> loader(params, segment, role.kv_head, first + role.member * C::kKeys, stride);
  Queries<C> queries(params, role, segment);
  const float q_scale = C::kFp8 ? args.q_scale.of(role.kv_head) : 1.0f;
  const float k_scale = C::kFp8 ? args.k.scale.of(role.kv_head) : 1.0f;
  const float v_scale = C::kFp8 ? args.v.scale.of(role.kv_head) : 1.0f;
  loader.fill(ring);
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

// Shares the block's outputs out among its threads, four dims at a time.
template <class C, class Visit>
__device__ void for_each_output(const Params& params, const Segment& segment, Visit visit) {
  constexpr int kQuads = C::kDim / 4;
  const int log_heads = params.layout.log_heads;
  const int count = segment.tokens.count * params.group * kQuads << log_heads;
#pragma unroll 1
  for (int item = static_cast<int>(threadIdx.x); item < count;
       item += static_cast<int>(blockDim.x)) {
    const int block_head = item / kQuads & (params.layout.heads() - 1);
    const int index = item / kQuads >> log_heads;
    const Query query(params, (static_cast<int>(blockIdx.x) << log_heads) + block_head, index);
    Merged result{segment.request, query.token * params.args.heads + query.head, item % kQuads * 4};
    visit(result, query, block_head, index);
  }
}

// Blends the results of the teams that took turns at a KV head's keys.
template <class C>
__device__ void blend_turns(const BlockLayout& layout, int block_head, int index, Merged& result) {
  const int row = index % C::kQueries;
  const auto of_turn = [&](int turn) -> const WarpResult<C>& {
    const int team = (block_head << layout.log_turns) + turn;
    return warp_memory<C>((team << layout.log_team_warps) + index / C::kQueries).result;
  };
  merge_detail::Blend blend;
#pragma unroll 2
  for (int turn = 0; turn < layout.turns(); ++turn)
    blend.top = fmaxf(blend.top, of_turn(turn).lse[row]);
#pragma unroll 2
  for (int turn = 0; turn < layout.turns(); ++turn) {
    const WarpResult<C>& part = of_turn(turn);
    blend.add(*reinterpret_cast<const float4*>(&part.out[row][result.column]), part.lse[row]);
  }
  normalise(blend, result);
}

// Whether this block is the last of `blocks` to get here, in which case it sees what they all
// wrote. The count wraps to zero, ready for the next run.
__device__ inline bool arrives_last(unsigned* arrivals, int blocks) {
  __syncthreads();
  unsigned before = 0;
  if (threadIdx.x == 0) {
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(before)
                 : "l"(arrivals), "r"(blocks - 1)
                 : "memory");
  }
  return __syncthreads_or(static_cast<int>(before) == blocks - 1) != 0;
}

template <class C>
__device__ void run_piece(const Params& params, const Role& role, const Piece& piece) {
  const Schedule& schedule = params.schedule;
  const Segment segment(params.args, piece, C::kKeys);
  const bool whole = piece.slot == kNone;
  if ((params.prefetch & 2) && !whole) {
    if (threadIdx.x == 0 && params.arrivals != nullptr)
      prefetch_to_l2(params.arrivals + segment.request * gridDim.x + blockIdx.x);
    for_each_output<C>(params, segment, [&](Merged& result, Query, int, int) {
      if (result.column == 0) prefetch_to_l2(partial_lse(schedule, piece.slot, result.query));
    });
  }
  attend<C>(params, role, segment);
  __syncthreads();

  // Write the output, or this piece's part of it.
  for_each_output<C>(params, segment, [&](Merged& result, Query query, int block_head, int index) {
    blend_turns<C>(params.layout, block_head, index, result);
    if (whole) {
      write_output(params.args, segment.tokens.first + query.token, query.head, result);
    } else {
      *reinterpret_cast<float4*>(partial_out(schedule, piece.slot, result.query) + result.column) =
          result.values;
      if (result.column == 0) *partial_lse(schedule, piece.slot, result.query) = result.lse;
    }
  });

  // The last piece of a request to finish merges them all.
  if (whole || params.arrivals == nullptr) return;
  if (!arrives_last(params.arrivals + segment.request * gridDim.x + blockIdx.x, piece.slots))
    return;
  const SplitRow split{segment.request, piece.first_slot, piece.slots};
  for_each_output<C>(params, segment, [&](Merged& result, Query query, int, int) {
    normalise(piece.slots <= 4 ? merge_detail::blend_slots<4>(schedule, split, result, 0, 1)
                               : merge_detail::blend_slots<16>(schedule, split, result, 0, 1),
              result);
    write_output(params.args, segment.tokens.first + query.token, query.head, result);
  });
}

template <class C>
__global__ void __launch_bounds__(kMostWarps* kWarpSize, 1)
    attention_kernel(const __grid_constant__ Params params) {
  allow_dependent_launch();
  if (params.prefetch & 1) {
    const PageTable& table = params.args.table;
    const int64_t entry =
        (int64_t{blockIdx.y * gridDim.x + blockIdx.x} + threadIdx.x * gridDim.x * gridDim.y) * 8;
    if (entry < (params.args.batch - 1) * table.row_stride + table.width && table.indptr == nullptr)
      prefetch_to_l2(table.pages + entry);
  }
  const Role role(params);
  for (int index = static_cast<int>(blockIdx.y); index != kNone;) {
    const Piece piece = params.schedule.pieces[index];
    if (piece.row != kNone) run_piece<C>(params, role, piece);
    index = piece.next;
    __syncthreads();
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
         {.grid = dim3(params.args.kv_heads / layout.heads(), params.schedule.workers),
          .threads = layout.warps() * kWarpSize,
          .shared_bytes = layout.warps() * warp_bytes,
          .stream = stream},
         params);
}

}  // namespace kvgate::kernels::hopper::attention
