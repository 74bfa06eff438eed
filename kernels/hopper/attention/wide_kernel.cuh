// The attention kernel for many queries on one KV head, which fill wgmma's 64 rows. A
// multiprocessor has two warpgroups, so that one works whenever the other waits. They are two
// blocks or, for a shared prefix, one block whose tiles they share.
#pragma once

#include "attention/wide_accumulator.cuh"
#include "gpu/launch.hpp"
#include "hopper/attention/wide_tiles.cuh"
#include "split/pieces.cuh"

namespace kvgate::kernels::hopper {

template <class C>
__device__ void attend_wide(const Params& params, const Piece& piece) {
  using Operand = C::Operand;
  const AttentionArgs& args = params.args;
  const Segment segment(params, piece);
  if (block_queries(params, segment) == 0) return;
  const int kv_head = static_cast<int>(blockIdx.x);
  const int first = static_cast<int>(blockIdx.z) * C::kQueries + warp_index() * 8 * C::kQuerySteps;

  // Start every load before waiting for any.
  WideTiles<C> tiles(params, piece, segment, kv_head);
  Queries<C> queries(params, segment, kv_head, first);
  const HeadScales scales = scales_of<C>(args, kv_head);
  tiles.start();
  queries.convert(args.q.dtype);
  WideAccumulator<C> accumulator(params, piece, segment, kv_head, first, queries, scales.score);

  tiles.take_keys();
#pragma unroll 1
  for (int key = segment.begin; key < segment.end; key += C::kTileKeys) {
    // Multiply the queries with the keys.
    typename WideAccumulator<C>::Scores scores;
    tiles.publish_keys();
    wgmma_begin();
#pragma unroll
    for (int step = 0; step < C::kDimSteps; ++step) {
      const uint2 upper = queries.operand[0][step], lower = queries.operand[1][step];
      wgmma<Operand>(scores, uint4{upper.x, lower.x, upper.y, lower.y}, tiles.keys(step), step > 0);
    }
    wgmma_commit();
    tiles.take_values();
    wgmma_wait();
    pin(scores);

    // Multiply their weights with the values.
    typename WideAccumulator<C>::Weights weights;
    accumulator.weigh(scores, key, weights);
    tiles.publish_values();
    pin(accumulator.sums);
    wgmma_begin();
#pragma unroll
    for (int step = 0; step < C::kTileKeys / 16; ++step)
      wgmma<Operand, Major::mn>(accumulator.sums, weights[step], tiles.values(step));
    wgmma_commit();
    if (key + C::kTileKeys < segment.end) tiles.take_keys();
    wgmma_wait();
    pin(accumulator.sums);
  }
  accumulator.store(scales.value);
}

template <class C>
__global__ void __maxnreg__(C::kRegisters) wide_kernel(const __grid_constant__ Params params) {
  const Piece* pieces = params.opening.pieces;
  prefetch_opening_by_y(params.opening);
  allow_dependent_launch();
  Piece piece = pieces[blockIdx.y];
  while (true) {
    if (piece.next != kNone) prefetch_to_l2(pieces + piece.next);
    if (piece.row != kNone) attend_wide<C>(params, piece);
    if (piece.next == kNone) break;
    piece = pieces[piece.next];
    __syncthreads();
  }

  // One block keeps a grid that started early from ending first. The others make room.
  if (blockIdx.x + 1 == gridDim.x && blockIdx.y + 1 == gridDim.y && blockIdx.z + 1 == gridDim.z)
    wait_for_prior_kernel();
}

template <class C>
void launch_wide(const Params& params, cudaStream_t stream) {
  const AttentionArgs& args = params.args;
  launch(wide_kernel<C>,
         {.grid = dim3(args.kv_heads, params.schedule.workers, params.rows.query_blocks),
          .threads = C::kThreads,
          .shared_bytes = C::kSharedBytes,
          .stream = stream,
          .dependent = params.may_start_early},
         params);
}

}  // namespace kvgate::kernels::hopper
