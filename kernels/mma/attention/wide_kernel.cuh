// The attention kernel for many queries on one KV head. Each warp has 16 of them on the matrix
// instruction's long side, copies a quarter of each tile, and multiplies with all of it.
#pragma once

#include "attention/loader.cuh"
#include "attention/wide_accumulator.cuh"
#include "gpu/launch.hpp"
#include "gpu/products.cuh"
#include "gpu/sm80.cuh"
#include "mma/attention/tuning.hpp"
#include "split/pieces.cuh"

namespace kvgate::kernels::mma::paged_attention {

template <kvgate_dtype kCacheType, int kHeadDim>
struct WideConfig : Formats<Sm80, kCacheType, kHeadDim> {
  using Base = Formats<Sm80, kCacheType, kHeadDim>;
  static constexpr int kQuerySteps = 2;
  static constexpr int kStageKeys = wide_tile_keys(Base::kRowBytes);
  static constexpr int kKeys = kStageKeys / kWideWarps;  // That one warp copies.

  // Of one step of the softmax. The largest heads leave no registers for more.
  static constexpr int kTileKeys = kHeadDim == 256 ? 16 : kStageKeys;

  using Tile = Base::template KeyRows<kKeys, kStageKeys>;
  using ValueTile = Base::template ValueRows<kKeys, kStageKeys>;
  static constexpr int kStages = attention::kStages;
  static constexpr int kStageBytes = Tile::kBytes + ValueTile::kBytes;
  static constexpr int kRingBytes = kStages * kStageBytes;
  static_assert(kRingBytes == wide_shared_bytes(Base::kRowBytes));
};

// Calls use(step, operands) for each 16 dims of the 16 keys from `key` on. x and y are the second
// operand for the first 8 keys, and z and w for the rest.
template <class C, class Use>
__device__ void for_each_key_step(uint32_t tile, int key, Use use) {
  if constexpr (C::kFp8) {
    for_each_k_operand<C>(tile, key, [&](int step, uint4 k) { use(step, {k.x, k.z, k.y, k.w}); });
  } else {
#pragma unroll
    for (int step = 0; step < C::kDimSteps; ++step)
      use(step, load_matrices(tile + C::Tile::across_then_down(key, 2 * step)));
  }
}

// The same for V, with the first 8 dims and the rest. From FP8 they are the even dims and the odd.
template <class C, class Use>
__device__ void for_each_value_step(uint32_t tile, int key, Use use) {
  if constexpr (C::kFp8) {
    for_each_v_operand<C>(tile, key, [&](int step, uint4 v) { use(step, {v.x, v.z, v.y, v.w}); });
  } else {
#pragma unroll
    for (int step = 0; step < C::kValueSteps; ++step)
      use(step, load_matrices_transposed(tile + C::Tile::down_then_across(key, 2 * step)));
  }
}

// From sums of even and odd dims, of which a lane has four in a row, to those of a 16-bit cache.
template <int kCount>
__device__ void restore_dim_order(float (&sums)[kCount]) {
  const int source = (lane_index() & ~3) + lane_index() % 4 / 2;
#pragma unroll
  for (int i = 0; i < kCount / 4; ++i) {
    float* row = sums + i / 2 * 8 + i % 2 * 2;
    const float own[] = {row[0], row[4], row[1], row[5]};
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const float low = __shfl_sync(kAllLanes, own[j % 2], source + j / 2 * 2);
      const float high = __shfl_sync(kAllLanes, own[2 + j % 2], source + j / 2 * 2);
      row[j / 2 * 4 + j % 2] = lane_index() % 2 == 0 ? low : high;
    }
  }
}

template <class C>
__device__ void add_tile(WideAccumulator<C>& accumulator, const Queries<C>& queries, uint32_t tile,
                         int first_key) {
  using Operand = typename C::Operand;
  typename WideAccumulator<C>::Scores scores = {};
#pragma unroll
  for (int m = 0; m < C::kTileKeys / 16; ++m) {
    for_each_key_step<C>(tile, 16 * m, [&](int step, uint4 k) {
      const uint2 upper = queries.operand[0][step], lower = queries.operand[1][step];
      mma_16x16x16<Operand>(scores + 8 * m, {upper.x, lower.x, upper.y, lower.y}, k);
    });
  }

  typename WideAccumulator<C>::Weights weights;
  accumulator.weigh(scores, first_key, weights);
#pragma unroll
  for (int m = 0; m < C::kTileKeys / 16; ++m) {
    for_each_value_step<C>(tile + C::Tile::kBytes, 16 * m, [&](int step, uint4 v) {
      mma_16x16x16<Operand>(accumulator.sums + 8 * step, weights[m], v);
    });
  }
}

template <class C>
__device__ void attend_wide(const Params& params, const Piece& piece) {
  const AttentionArgs& args = params.args;
  const Segment segment(params, piece);
  if (block_queries(params, segment) == 0) return;
  const int warp = warp_index();
  const int kv_head = static_cast<int>(blockIdx.x);
  const int first = first_query(params) + 16 * warp;
  const bool has_queries = 16 * warp < block_queries(params, segment);
  const uint32_t ring = shared_address(&dynamic_shared<char>());
  const uint32_t part = ring + warp * C::kKeys * C::Tile::kPanelBytes;

  // Start every load before waiting for any.
  Loader<C> loader(params, piece, segment, kv_head, segment.begin + warp * C::kKeys, C::kStageKeys,
                   warp * C::kKeys, eviction_of(params, segment));
  Queries<C> queries(params, segment, kv_head, first);
  const HeadScales scales = scales_of<C>(args, kv_head);
  loader.fill(part);
  queries.convert(args.q.dtype);
  WideAccumulator<C> accumulator(params, piece, segment, kv_head, first, queries, scales.score);

  uint32_t stage = 0;
  uint32_t spent_stage = C::kRingBytes - C::kStageBytes;
#pragma unroll 1
  for (int key = segment.begin; key < segment.end; key += C::kStageKeys) {
    // Once this tile has landed, every warp has also finished with the last.
    wait_async_copies<C::kStages - 2>();
    __syncthreads();
    loader.refill(part + spent_stage);
#pragma unroll 1
    for (int row = 0; has_queries && row < C::kStageKeys; row += C::kTileKeys)
      add_tile<C>(accumulator, queries, ring + stage + row * C::Tile::kPanelBytes, key + row);
    spent_stage = stage;
    stage = stage + C::kStageBytes == C::kRingBytes ? 0 : stage + C::kStageBytes;
  }

  if (!has_queries) return;
  if constexpr (C::kFp8) restore_dim_order(accumulator.sums);
  accumulator.store(scales_of<C>(args, kv_head).value);
}

template <class C>
__global__ void __launch_bounds__(kWideWarps* kWarpSize, kWideBlocksPerSm)
    wide_kernel(const __grid_constant__ Params params) {
  prefetch_opening_by_y(params.opening);
  for_each_piece(params.opening.pieces, static_cast<int>(blockIdx.y), [&](const Piece& piece) {
    attend_wide<C>(params, piece);
    __syncthreads();
  });
}

template <class C>
void launch_wide(const Params& params, cudaStream_t stream) {
  launch(wide_kernel<C>,
         {.grid = dim3(params.args.kv_heads, params.schedule.workers, params.rows.query_blocks),
          .threads = kWideWarps * kWarpSize,
          .shared_bytes = C::kRingBytes,
          .stream = stream},
         params);
}

}  // namespace kvgate::kernels::mma::paged_attention
